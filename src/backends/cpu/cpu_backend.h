// The back end for x86-64 and AArch64.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/cpu_fusion.h"
#include "backends/cpu/cpu_target.h"

namespace tenon {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(CpuTarget target) : cpu_(std::move(target)), fusion_(cpu_) {}

  const Target& target() const override { return cpu_; }
  Requirements requirements() const override {
    return {cpu_.name, cpu_.architecture, cpu_.features};
  }
  std::string description() const override { return cpu_.description(); }
  void add_rules(RuleSet& rules, const PrecisionPlan& plan) const override;
  const FusionPolicy& fusion_policy() const override { return fusion_; }
  std::unique_ptr<Generator> generator() const override;

 private:
  CpuTarget cpu_;
  CpuFusion fusion_;
};

}  // namespace tenon
