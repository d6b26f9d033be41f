#include "backends/cpu/cpu_backend.h"

#include <unordered_map>

#include "backends/cpu/kernels/cpu_builder.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/rules/rules.h"
#include "backends/rules/rules.h"
#include "codegen/kernel_set.h"
#include "codegen/step_key.h"
#include "tenon/interrupt.h"

namespace tenon {
namespace {

class CpuGenerator final : public Generator {
 public:
  explicit CpuGenerator(const CpuTarget& cpu) : cpu_(cpu), kernels_(cpu_toolchain(cpu)) {}

  KernelCall add(const Node& node, std::vector<Layout> layouts) override {
    InterruptCheck::poll();
    std::optional<StepKey> key = StepKey::of(node, layouts);
    if (const auto known = key ? calls_.find(*key) : calls_.end(); known != calls_.end())
      return known->second;
    KernelCall call = emit(node, std::move(layouts));
    // Messages name the user's nodes, so they serve no other step.
    if (key && call.errors.empty()) calls_.emplace(*std::move(key), call);
    return call;
  }
  Code finish() override { return kernels_.finish(); }

 private:
  KernelCall emit(const Node& node, std::vector<Layout> layouts) {
    KernelCall call;
    CpuBuilder builder(cpu_);
    Step step(node, std::move(layouts), builder, call);
    emit_step(step, cpu_);
    call.sizes = builder.size_arguments();
    call.kernel = kernels_.add(builder.finish(), call.kind);
    return call;
  }

  const CpuTarget& cpu_;
  KernelSet kernels_;
  std::unordered_map<StepKey, KernelCall, StepKey::Hash> calls_;
};

}  // namespace

void CpuBackend::add_rules(RuleSet& rules, const PrecisionPlan& plan) const {
  plan.require_one_of({"model", "bf16", "int8", "int4", "auto"}, "a CPU");
  add_int4_rules(rules, plan);
  if (plan.may_use("int8")) add_int8_rules(rules, plan);
  if (plan.may_use("int16")) add_int16_rules(rules, plan);
  if (plan.may_use("bf16")) {
    add_bf16_rules(rules, plan, DecodedWeights::Leave);
    add_rounded_winograd_rules(rules);
  }
  if (plan.option != as_written) add_rounded_attention_rules(rules, plan);
  add_cache_projection_rules(rules, [cpu = cpu_](DType dtype, int64_t columns) {
    return cpu.panel_width(dtype, columns);
  });
  add_integer_product_rules(rules, cpu_.left_codes());
  add_grouped_conv_rules(rules);
  add_few_filter_rules(rules);
  add_winograd_rules(rules);
  add_join_taps_rules(rules);
  add_vector_product_rules(rules);
  add_packing_rules(rules);
}

std::unique_ptr<Generator> CpuBackend::generator() const {
  return std::make_unique<CpuGenerator>(cpu_);
}

}  // namespace tenon
