// Rules that several back ends choose to add. General passes never run them unasked, since whether
// they pay depends on the kernels.
#pragma once

#include "backends/precision_plan.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

/// What a product in bf16 does with weights that are decoded from fewer bits as it runs.
enum class DecodedWeights : std::uint8_t { Round, Leave };
void add_bf16_rules(RuleSet& rules, const PrecisionPlan& plan, DecodedWeights decoded);

/// Matches the products to which the plan gives this format, other than those that it keeps.
Rule product_in(const std::string& format, const PrecisionPlan& plan, const Pattern& left,
                const Pattern& right);

/// The columns that a product's kernel computes together, if the product has `columns` of them.
using PanelWidth = std::function<int64_t(DType dtype, int64_t columns)>;
void add_cache_projection_rules(RuleSet& rules, const PanelWidth& panel_width);

/// `left` is the narrowest type that the machine has an instruction to multiply by i8 and sum in
/// i32: u8, i8 or i16.
void add_integer_product_rules(RuleSet& rules, std::optional<DType> left);

/// The DepthwiseConv that does what a matched Conv does, if each of its groups has one channel.
std::optional<Term> as_depthwise(const Match& conv);

}  // namespace tenon
