// The rules that serve every back end. Each family has a file under rules/.
#pragma once

#include "tenon/rewrite/rule.h"

namespace tenon {

RuleSet builtin_rules();

void add_view_rules(RuleSet& rules);
void add_view_chain_rules(RuleSet& rules);
void add_arithmetic_rules(RuleSet& rules);
void add_activation_rules(RuleSet& rules);
void add_normalisation_rules(RuleSet& rules);
void add_attention_rules(RuleSet& rules);
void add_rotary_embedding_rules(RuleSet& rules);
void add_layout_rules(RuleSet& rules);
void add_lookup_rules(RuleSet& rules);
void add_batch_norm_rules(RuleSet& rules);

}  // namespace tenon
