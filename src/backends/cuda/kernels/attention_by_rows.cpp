#include "backends/cuda/kernels/attention_by_rows.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/kernels/attention_products.h"
#include "backends/cuda/kernels/warp.h"

namespace tenon {
namespace {

using enum AttentionStep::Input;

/// The threads that share a key. Their eight chunks are one line of the cache.
constexpr int team_size = 8;
constexpr int teams_in_warp = warp_size / team_size;
/// The registers that a thread gives to keys and values on their way from memory. A block then has
/// 48 KB in flight, which covers the latency of L2 at the rate that one multiprocessor can load.
constexpr int words_in_flight = 48;
constexpr int most_keys_in_flight = 4;
/// Of one key, or of its values.
constexpr int most_words = 16;

/// The registers that a vector takes as it lies in memory. A short one needs more for its address.
int words_of(int lanes, DType dtype) {
  return std::max(lanes * static_cast<int>(bytes_of(dtype)) / 4, 2);
}

/// Enough for a team to cover `extent`, if its registers allow.
int vectors_for(const Size& extent, int lanes, DType dtype) {
  return static_cast<int>(std::clamp<int64_t>(ceil_div(extent, team_size * lanes).range().max, 1,
                                              most_words / words_of(lanes, dtype)));
}

}  // namespace

AttentionByRows::AttentionByRows(GpuBuilder& b, const AttentionStep& attention)
    : b_(b),
      a_(attention),
      key_lanes_(lanes_dividing(a_.depth, a_.node.input(Keys)->dtype())),
      value_lanes_(lanes_dividing(a_.features, a_.node.input(Values)->dtype())),
      key_vectors_(vectors_for(a_.depth, key_lanes_, a_.dtype)),
      value_vectors_(vectors_for(a_.features, value_lanes_, a_.dtype)) {
  const int words = key_vectors_ * words_of(key_lanes_, a_.node.input(Keys)->dtype()) +
                    value_vectors_ * words_of(value_lanes_, a_.node.input(Values)->dtype());
  keys_in_flight_ = std::min(words_in_flight / words, most_keys_in_flight);
}

int AttentionByRows::slab_width() const { return value_vectors_ * team_size * value_lanes_; }

Val AttentionByRows::position_of(int vector, int lanes) const {
  return (b_.thread() & (team_size - 1)) * lanes + vector * team_size * lanes;
}

void AttentionByRows::emit(const Val& tile) const {
  const Val row = quotient(tile, slabs());
  const Val first_feature = (tile - row * b_.size(slabs())) * slab_width();
  const Val head_number = quotient(row, a_.queries);
  const Val query_number = row - head_number * b_.size(a_.queries);
  const Scope top(b_);
  const Scope head = a_.at_head(top, head_number);
  const Scope query = head.with(a_.query, query_number);

  Progress progress{RunningSoftmax(b_, a_.dtype), {}};
  for (int i = 0; i < value_vectors_; ++i)
    progress.sums.emplace_back(splat(b_.number(0, a_.dtype), value_lanes_));
  // All threads of a warp go round equally often, since they exchange values.
  const int warps = b_.threads() / warp_size;
  const int step = warps * teams_in_warp * keys_in_flight_;
  b_.for_range(quotient(b_.thread(), warp_size) * teams_in_warp, query.scalar(a_.keys), step,
               [&](const Val& first) {
                 const Val team = quotient(b_.thread(), team_size) & (teams_in_warp - 1);
                 prefetch_keys(query, first + team + step, first_feature);
                 add_keys(query, first + team, first_feature, progress);
               });

  const PartialResults partials(b_, a_, warps, slab_width(), /*padding=*/0);
  b_.with_arguments_reloaded([&] {
    store_warp(progress, partials);
    partials.finish(head, {query_number, b_.integer(1), first_feature, b_.integer(warps), warps});
  });
}

// Past the last feature, it repeats. Those sums are dropped.
std::vector<Val> AttentionByRows::load_values(const Scope& key, const Val& first_feature) const {
  std::vector<Val> values;
  for (int i = 0; i < value_vectors_; ++i) {
    Val feature = first_feature + position_of(i, value_lanes_);
    if (floor_mod(a_.features, slab_width()) != 0)
      feature = min(feature, b_.size(a_.features - value_lanes_));
    values.push_back(key.with_aligned_lanes(a_.feature, feature, value_lanes_)(a_.element(Values)));
  }
  return values;
}

// Every thread of the team gets the same bits.
std::vector<Val> AttentionByRows::products(const Scope& query, std::span<const Val> keys) const {
  std::vector<Var> sums;
  for (std::size_t k = 0; k < keys.size(); ++k) sums.emplace_back(b_.number(0, a_.dtype));
  const int step = key_vectors_ * team_size * key_lanes_;
  b_.for_range(b_.integer(0), b_.size(a_.depth), step, [&](const Val& start) {
    for (int i = 0; i < key_vectors_; ++i) {
      const Val position = start + position_of(i, key_lanes_);
      const Val is_outside = floor_mod(a_.depth, step) == 0 ? b_.integer(0, DType::Bool)
                                                            : b_.size(a_.depth) <= position;
      Scope part =
          query.with_aligned_lanes(a_.along_depth, select(is_outside, start, position), key_lanes_);
      const Val of_query = part(a_.element(Queries));
      for (std::size_t k = 0; k < keys.size(); ++k) {
        const Val of_key = part.with(a_.key, keys[k])(a_.element(Keys));
        sums[k].set(select(is_outside, sums[k], add_products(of_query, of_key, sums[k])));
      }
    }
  });
  std::vector<Val> products(sums.begin(), sums.end());
  for (int bit = 1; bit < team_size; bit *= 2) {
    for (Val& product : products) product = product + shuffle_xor(b_, product, bit);
  }
  return products;
}

// A cache has mostly left L2 since the last token. Each member asks for one of the first two lines
// of one of the team's next keys, and the same of its values.
void AttentionByRows::prefetch_keys(const Scope& query, const Val& first_key,
                                    const Val& first_feature) const {
  const Val member = b_.thread() & (team_size - 1);
  const Val key = first_key + min(member >> 1, keys_in_flight_ - 1) * (b_.threads() / team_size);
  b_.if_else((key < query.scalar(a_.keys)) & (0 < b_.size(a_.depth)), [&] {
    const auto prefetch_line = [&](AttentionStep::Input input, const Size& axis, const Val& first) {
      const Expr element = a_.element(input);
      if (element->kind != ExprKind::Load) return;
      const Val position =
          first + (member & 1) * (team_size * chunk_bytes / bytes_of(element.dtype()));
      const Scope row = query.with(a_.key, key);
      Scope line = row.with(axis, min(position, b_.size(extent_of(axis) - 1)));
      b_.instruction("prefetch.global.L2 [$0];", {}, {line.address(element).ref});
    };
    prefetch_line(Keys, a_.along_depth, b_.integer(0));
    prefetch_line(Values, a_.feature, first_feature);
  });
}

// Every load comes before the first use of one. Past the last key, it repeats with no weight.
void AttentionByRows::add_keys(const Scope& query, const Val& first_key, const Val& first_feature,
                               const Progress& progress) const {
  const int teams = b_.threads() / team_size;
  std::vector<Val> keys;
  std::vector<std::vector<Val>> values;
  std::vector<std::vector<Val>> masks;
  for (int k = 0; k < keys_in_flight_; ++k) {
    Scope key = query.with(
        a_.key, keys.emplace_back(min(first_key + k * teams, query.scalar(a_.keys - 1))));
    values.push_back(load_values(key, first_feature));
    masks.push_back(a_.load_masks(key));
  }

  std::vector<Val> scores = products(query, keys);
  const Val visible = query.scalar(a_.visible_keys()) - first_key;
  Val largest = progress.softmax.largest;
  for (int k = 0; k < keys_in_flight_; ++k) {
    scores[k] = select(k * teams < visible, a_.score(scores[k], masks[k]), largest.like(-INFINITY));
    largest = larger_score(largest, scores[k]);
  }
  const Val factor = progress.softmax.raise_to(largest);
  for (const Var& sum : progress.sums) sum.set(sum * factor);
  for (int k = 0; k < keys_in_flight_; ++k) {
    const Val weight = progress.softmax.weigh(scores[k]);
    for (int i = 0; i < value_vectors_; ++i)
      progress.sums[i].set(fma(weight, values[k][i], progress.sums[i]));
  }
}

// The teams of a warp merge in registers, and the first stores the outcome.
void AttentionByRows::store_warp(const Progress& progress, const PartialResults& partials) const {
  const auto across_teams = [&](Val x, const auto& combine) {
    for (int bit = team_size; bit < warp_size; bit *= 2) x = combine(x, shuffle_xor(b_, x, bit));
    return x;
  };
  const auto add = [](const Val& x, const Val& y) { return x + y; };
  const Val factor =
      progress.softmax.raise_to(across_teams(progress.softmax.largest, larger_score));
  const Val total = across_teams(progress.softmax.total, add);
  for (const Var& sum : progress.sums) sum.set(across_teams(sum * factor, add));

  const Val warp = quotient(b_.thread(), warp_size);
  const Val in_warp = b_.thread() & (warp_size - 1);
  b_.if_else(in_warp < team_size, [&] {
    for (int i = 0; i < value_vectors_; ++i)
      partials.store_sums(warp, position_of(i, value_lanes_), progress.sums[i]);
  });
  b_.if_else(equal(in_warp, 0),
             [&] { partials.store_weights(warp, progress.softmax.largest, total); });
}

}  // namespace tenon
