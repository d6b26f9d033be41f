// The rules that lead to the GPU's own operators.
#pragma once

#include "tenon/rewrite/rule.h"

namespace tenon {

void add_row_product_rules(RuleSet& rules);

}  // namespace tenon
