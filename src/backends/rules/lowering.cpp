// What the rules for each lower precision share.
#include "backends/rules/rules.h"
#include "rewrite/rules/operands.h"

namespace tenon {

Rule product_in(const std::string& format, const PrecisionPlan& plan, const Pattern& left,
                const Pattern& right) {
  return Rule(op(is_product, {left, right}))
      .when([=](const Match& m) {
        return arithmetic_type(m.root().dtype()) == DType::F32 &&
               plan.format_for(m.root_node()) == format;
      })
      .require("keep_dtype names it", [=](const Match& m) { return !plan.keeps(m.root_node()); });
}

}  // namespace tenon
