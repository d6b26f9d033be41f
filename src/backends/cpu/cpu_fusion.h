// What the CPU's product kernels take in: operands that they compute for themselves, a block at a
// time, and a second product of the same left operand.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "passes/fusion_policy.h"

namespace tenon {

class CpuFusion final : public FusionPolicy {
 public:
  explicit CpuFusion(const CpuTarget& cpu) : cpu_(cpu) {}

  std::vector<std::vector<Node*>> sources(const Node& anchor) const override;
  bool pairs(const Node& anchor, const Node& other) const override;

 private:
  const CpuTarget& cpu_;
};

/// How many lines of a channels-last image a pointwise convolution computes at a time. Nothing if
/// the image had better be stored whole.
std::optional<int64_t> lines_in_a_band(const Type& image, const CpuTarget& cpu);

}  // namespace tenon
