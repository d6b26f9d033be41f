// The rules that choose an algorithm for each product, and pack its operands. The first that
// matches wins, so `CpuBackend` adds them in an order.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "backends/rules/rules.h"

namespace tenon {

inline const CpuTarget& cpu_of(const Match& m) {
  return dynamic_cast<const CpuTarget&>(m.target());
}

void add_int8_rules(RuleSet& rules, const PrecisionPlan& plan);
void add_int16_rules(RuleSet& rules, const PrecisionPlan& plan);
/// They also serve a model whose own weights have 4 bits, whatever the plan.
void add_int4_rules(RuleSet& rules, const PrecisionPlan& plan);
/// For `precision="bf16"`.
void add_rounded_winograd_rules(RuleSet& rules);
void add_rounded_attention_rules(RuleSet& rules, const PrecisionPlan& plan);
void add_grouped_conv_rules(RuleSet& rules);
void add_winograd_rules(RuleSet& rules);
void add_join_taps_rules(RuleSet& rules);
void add_few_filter_rules(RuleSet& rules);
void add_vector_product_rules(RuleSet& rules);
void add_packing_rules(RuleSet& rules);

}  // namespace tenon
