// A model for testing the scheduler without a compiler. Its logits depend on every token that a row
// can see, and it reads those through the page tables, so any mistake with a page changes them.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <semaphore>
#include <set>

#include "generation/engine_thread.h"
#include "tenon/interrupt.h"

namespace tenon::testing {

class FakeDecoder final : public Decoder {
 public:
  static constexpr std::int64_t vocabulary = 10;
  /// In a prompt, these two fail the step, and make the logits NaN.
  static constexpr Token bad_token = 8;
  static constexpr Token nan_token = 9;

  /// A page takes one byte, so `cache_bytes` counts pages.
  explicit FakeDecoder(const std::vector<std::int64_t>& windows, std::int64_t context = 1000)
      : sizes_{context, vocabulary} {
    for (const std::int64_t window : windows) sizes_.groups.push_back({window, 1});
  }

  const DecoderSizes& sizes() const override { return sizes_; }
  void make_pools(std::int64_t pages) override {
    pools_.assign(sizes_.groups.size(), std::vector<std::uint64_t>(pages * page_tokens));
  }

  std::span<float> run(const Batch& batch) override {
    while (is_gated && !gate.try_acquire_for(std::chrono::milliseconds(1))) InterruptCheck::poll();
    rows_of_steps.push_back(std::ssize(batch.tokens));
    std::vector<std::uint64_t> states(batch.tokens.begin(), batch.tokens.end());
    for (std::size_t group = 0; group < pools_.size(); ++group) attend(batch, group, states);
    if (std::ranges::count(batch.tokens, bad_token) > 0) throw Error("a bad token");

    logits_.clear();
    for (const std::int64_t row : batch.wanted) {
      for (Token token = 0; token < bad_token; ++token)
        logits_.push_back(static_cast<float>(mix(states[row], token) % 1000) / 500);
      logits_.push_back(-INFINITY);
      logits_.push_back(batch.tokens[row] == nan_token ? NAN : -INFINITY);
    }
    return logits_;
  }

  /// If set, each step waits for a release of `gate`.
  std::atomic<bool> is_gated = false;
  std::counting_semaphore<> gate{0};
  std::vector<std::int64_t> rows_of_steps;
  std::int64_t highest_page = 0;

 private:
  static std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
    const std::uint64_t product = (a + b + 1) * 0x9e3779b97f4a7c15;
    return product ^ product >> 29;
  }

  void attend(const Batch& batch, std::size_t group, std::vector<std::uint64_t>& states) {
    const auto slot = [&](std::size_t row, std::int64_t position) -> std::uint64_t& {
      const std::int64_t page =
          batch.tables[group].at(batch.sequences[row] * batch.columns + position / page_tokens);
      highest_page = std::max(highest_page, page);
      return pools_[group].at(page * page_tokens + position % page_tokens);
    };
    std::set<const std::uint64_t*> written;
    for (std::size_t row = 0; row < states.size(); ++row) {
      slot(row, batch.positions[row]) = mix(states[row], batch.positions[row]);
      EXPECT_TRUE(written.insert(&slot(row, batch.positions[row])).second);
    }
    const std::int64_t window = sizes_.groups[group].window;
    for (std::size_t row = 0; row < states.size(); ++row) {
      const std::int64_t own = batch.positions[row];
      const std::int64_t first = window == 0 ? 0 : std::max<std::int64_t>(own - window + 1, 0);
      for (std::int64_t seen = first; seen <= own; ++seen) states[row] += slot(row, seen);
    }
  }

  DecoderSizes sizes_;
  std::vector<std::vector<std::uint64_t>> pools_;
  std::vector<float> logits_;
};

}  // namespace tenon::testing
