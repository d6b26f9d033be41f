#include "backends/cpu/kernels/bf16_pairs.h"

#include <numeric>

namespace tenon {
namespace {

Val rounded_into_one(const Val& a, const Val& b, const std::vector<int>& picks) {
  using enum DType;
  const std::vector<Val> rounded = round_to_bf16({a, b});
  return regrouped(pick_lanes(narrow(rounded[0], BF16), narrow(rounded[1], BF16), picks), U32);
}

}  // namespace

Val bf16_interleaved(const Val& a, const Val& b) {
  std::vector<int> picks(std::size_t{2} * a.lanes);
  for (int i = 0; i < 2 * a.lanes; ++i) picks[i] = i / 2 + i % 2 * a.lanes;
  return rounded_into_one(a, b, picks);
}

Val bf16_joined(const Val& a, const Val& b) {
  std::vector<int> picks(std::size_t{2} * a.lanes);
  std::iota(picks.begin(), picks.end(), 0);
  return rounded_into_one(a, b, picks);
}

}  // namespace tenon
