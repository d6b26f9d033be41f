// Tenon's own rules. Each family has a file under rules/.
#pragma once

#include "tenon/rewrite/rule.h"

namespace tenon {

RuleSet builtin_rules();

void add_view_rules(RuleSet& rules);
void add_arithmetic_rules(RuleSet& rules);
void add_activation_rules(RuleSet& rules);
void add_normalisation_rules(RuleSet& rules);
void add_attention_rules(RuleSet& rules);
void add_cache_projection_rules(RuleSet& rules);
void add_rotary_embedding_rules(RuleSet& rules);
void add_layout_rules(RuleSet& rules);
void add_batch_norm_rules(RuleSet& rules);
void add_integer_product_rules(RuleSet& rules);
/// For `precision="bf16"`. They are not among the built-in rules, and must come before them.
/// They leave alone the nodes whose names or types are `kept`.
void add_bf16_rules(RuleSet& rules, const std::vector<std::string>& kept);
void add_grouped_conv_rules(RuleSet& rules);
void add_winograd_rules(RuleSet& rules);
/// A part of `add_bf16_rules`.
void add_rounded_winograd_rules(RuleSet& rules);
void add_join_taps_rules(RuleSet& rules);
void add_packing_rules(RuleSet& rules);

}  // namespace tenon
