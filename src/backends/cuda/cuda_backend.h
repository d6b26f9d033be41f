// The back end for NVIDIA GPUs. Its code is PTX, which the driver compiles as a model is loaded.
#pragma once

#include "backends/backend.h"
#include "backends/cuda/cuda_fusion.h"
#include "backends/cuda/cuda_target.h"

namespace tenon {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(CudaTarget target) : gpu_(std::move(target)) {}

  const Target& target() const override { return gpu_; }
  Requirements requirements() const override {
    return {gpu_.name, gpu_.architecture, gpu_.features};
  }
  std::string description() const override { return gpu_.name; }
  void add_rules(RuleSet& rules, const PrecisionPlan& plan) const override;
  const FusionPolicy& fusion_policy() const override { return fusion_; }
  std::unique_ptr<Generator> generator() const override;

 private:
  CudaTarget gpu_;
  CudaFusion fusion_;
};

}  // namespace tenon
