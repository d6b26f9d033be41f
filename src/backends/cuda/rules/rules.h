// The rules that lead to the GPU's own operators.
#pragma once

#include "backends/precision_plan.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

/// Before the rules that round operands, so that padding and rounding are one step.
void add_pad_channels_rules(RuleSet& rules, bool rounds_to_bf16);
void add_mixed_attention_rules(RuleSet& rules, const PrecisionPlan& plan);
void add_long_reduction_rules(RuleSet& rules);
void add_row_product_rules(RuleSet& rules);

}  // namespace tenon
