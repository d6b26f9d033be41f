#include "generation/distribution.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "support/error.h"
#include "tenon/support/arithmetic.h"

namespace tenon {
namespace {

using Ints = std::int32_t __attribute__((vector_size(16)));

constexpr float infinity = std::numeric_limits<float>::infinity();
/// A million weights of exp(-40) are still lost in the rounding of the largest, which is 1.
constexpr float least_exponent = -40;

float kth_largest_of(std::vector<float>& values, std::int64_t k) {
  std::ranges::nth_element(values, values.begin() + k - 1, std::greater());
  return values[k - 1];
}

/// Unlike the standard's distributions, it is the same in every library.
double uniform(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

}  // namespace

void Distribution::assign(std::span<const float> logits) {
  size_ = std::ssize(logits);
  blocks_.resize(ceil_div(size_, block_size));
  maxima_.resize(blocks_.size());
  sums_.resize(blocks_.size());
  blocks_.back().logits.fill(Floats{} - infinity);
  Ints are_numbers = ~Ints{};
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const std::span rest = logits.subspan(i * block_size);
    std::memcpy(&blocks_[i].logits, rest.data(),
                std::min(rest.size_bytes(), sizeof(Block::logits)));
    Floats most = Floats{} - infinity;
    for (const Floats x : blocks_[i].logits) {
      most = x > most ? x : most;
      are_numbers &= x < infinity;
    }
    maxima_[i] = std::max(std::max(most[0], most[1]), std::max(most[2], most[3]));
  }
  if ((are_numbers[0] & are_numbers[1] & are_numbers[2] & are_numbers[3]) == 0)
    fail("the model gave a logit that is NaN or infinite");
  maximum_ = std::ranges::max(maxima_);
  if (maximum_ == -infinity) fail("no token is possible: every logit is minus infinity");
}

Token Distribution::mode() const {
  const std::int64_t block = std::ranges::find(maxima_, maximum_) - maxima_.begin();
  int i = 0;
  while (blocks_[block].logit(i) != maximum_) ++i;
  return block * block_size + i;
}

/// At least k logits reach the k-th largest of the blocks' maxima, so no lower one can matter.
float Distribution::kth_largest(std::int64_t k) {
  candidates_ = maxima_;
  const float least = k <= std::ssize(maxima_) ? kth_largest_of(candidates_, k) : -infinity;
  candidates_.clear();
  for (std::size_t block = 0; block < blocks_.size(); ++block) {
    for (int i = 0; maxima_[block] >= least && i < block_size; ++i) {
      if (blocks_[block].logit(i) >= least) candidates_.push_back(blocks_[block].logit(i));
    }
  }
  return kth_largest_of(candidates_, k);
}

/// 2^n times Taylor's series for the rest. The relative error is below 1e-5.
Distribution::Floats Distribution::exp_of_negative(Floats x) {
  const Ints n = __builtin_convertvector(x * std::numbers::log2e_v<float> - 0.5F, Ints);
  const Floats r = x - __builtin_convertvector(n, Floats) * std::numbers::ln2_v<float>;
  const Floats series = 1 + r * (1 + r * (0.5F + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120)))));
  return series * reinterpret_cast<Floats>((n + 127) << 23);
}

/// A logit below `least` gets no weight, and nor is a block without any looked at again.
void Distribution::weigh(double temperature, float least) {
  const auto scale = static_cast<float>(std::clamp(1 / temperature, 1e-30, 1e30));
  const float maximum = maximum_;
  for (std::size_t block = 0; block < blocks_.size(); ++block) {
    if (maxima_[block] < least || (maxima_[block] - maximum) * scale < least_exponent) {
      maxima_[block] = -infinity;
      continue;
    }
    Floats* weight = blocks_[block].weights.data();
    for (const Floats logits : blocks_[block].logits) {
      const Floats x = (logits - maximum) * scale;
      const Ints counts = (logits >= least) & (x >= least_exponent);
      *weight++ = counts ? exp_of_negative(counts ? x : 0) : 0;
    }
  }
}

/// The weight of the logits above `bound`. It leaves each block's part in `sums_`.
double Distribution::sum_above(float bound) {
  double total = 0;
  for (std::size_t block = 0; block < blocks_.size(); ++block) {
    Floats sum{};
    if (maxima_[block] > bound) {
      const Floats* weight = blocks_[block].weights.data();
      for (const Floats logits : blocks_[block].logits) {
        const Floats weights = *weight++;
        sum += logits > bound ? weights : 0;
      }
    }
    total += sums_[block] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
  }
  return total;
}

/// Where the running sum of those weights passes `mass`, or the last of them if rounding falls
/// short.
Token Distribution::token_at(double mass, float bound) const {
  std::int64_t block = 0;
  double within = 0;
  for (std::int64_t i = 0; i < std::ssize(sums_) && mass >= 0; mass -= sums_[i++]) {
    if (sums_[i] == 0) continue;
    block = i;
    within = mass;
  }
  int chosen = 0;
  for (int i = 0; i < block_size && within >= 0; ++i) {
    if (blocks_[block].logit(i) <= bound || blocks_[block].weight(i) == 0) continue;
    chosen = i;
    within -= blocks_[block].weight(i);
  }
  return block * block_size + chosen;
}

/// A token is in top-p's set if those above it weigh less than p. One that is not rules out all
/// that are no likelier, and the draw is repeated among the rest. That halves the weight on
/// average.
Token Distribution::draw(const GenerationOptions& options, std::mt19937_64& random) {
  const bool has_top_k = options.top_k > 0 && options.top_k < size_;
  weigh(options.temperature, has_top_k ? kth_largest(options.top_k) : -infinity);
  float bound = -infinity;
  double mass = sum_above(bound);
  const double limit = options.top_p * mass;
  while (true) {
    const Token token = token_at(uniform(random) * mass, bound);
    if (options.top_p == 1) return token;
    bound = blocks_[token / block_size].logit(static_cast<int>(token % block_size));
    mass = sum_above(bound);
    if (mass < limit || mass == 0) return token;
  }
}

}  // namespace tenon
