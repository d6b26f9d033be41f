// Which operands the CPU's product kernels compute for themselves, a block at a time.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "passes/fusion_policy.h"

namespace tenon {

class CpuFusion final : public FusionPolicy {
 public:
  explicit CpuFusion(const CpuTarget& cpu) : cache_bytes_(cpu.l2_bytes) {}

  std::vector<std::vector<Node*>> sources(const Node& anchor) const override;

 private:
  int64_t cache_bytes_;
};

}  // namespace tenon
