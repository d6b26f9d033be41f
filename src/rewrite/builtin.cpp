#include "rewrite/builtin.h"

namespace tenon {

RuleSet builtin_rules() {
  RuleSet rules;
  for (const auto add : {
           add_view_rules,
           add_view_chain_rules,
           add_arithmetic_rules,
           add_activation_rules,
           add_normalisation_rules,
           add_rotary_embedding_rules,
           add_attention_rules,
           add_layout_rules,
           add_lookup_rules,
           add_batch_norm_rules,
       }) {
    add(rules);
  }
  return rules;
}

}  // namespace tenon
