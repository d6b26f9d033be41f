#include "rewrite/builtin.h"

namespace tenon {

RuleSet builtin_rules() {
  RuleSet rules;
  for (const auto add : {
           add_view_rules,
           add_arithmetic_rules,
           add_activation_rules,
           add_normalisation_rules,
           add_rotary_embedding_rules,
           add_attention_rules,
           add_cache_projection_rules,
           add_layout_rules,
           add_batch_norm_rules,
           add_integer_product_rules,
           add_grouped_conv_rules,
           add_winograd_rules,
           add_join_taps_rules,
           add_packing_rules,
       }) {
    add(rules);
  }
  return rules;
}

}  // namespace tenon
