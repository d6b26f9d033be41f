// A product with a vector on one side uses each element of the other side once. So it gains nothing
// from panels, and a loop nest can read its operands where they lie.
#include "backends/cpu/rules/rules.h"
#include "ir/editing.h"
#include "ops/formulas.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

Rule vector_product() {
  const Pattern a = any();
  const Pattern b = any();
  return Rule(op("MatMul", {a, b}))
      .when([=](const Match& m) {
        const DType dtype = m.root().dtype();
        const auto is_plain = [&](const Term& x) { return before_widening(x).dtype() == dtype; };
        const bool has_vector =
            m[b].size(-1) == 1 || (m[a].size(-2) == 1 && !is_constant_expression(m[b]));
        return (dtype == DType::F32 || dtype == DType::F64) && has_vector && is_plain(m[a]) &&
               is_plain(m[b]) && !known_at_most(m[a].size(-1), cpu_of(m).lanes() - 1);
      })
      .replace([=](const Match& m) {
        const Term terms = unsqueeze(m[a], {-1}) * unsqueeze(m[b], {-3});
        return reshape(total(terms, {terms.rank() - 2}), m.root().shape());
      });
}

}  // namespace

void add_vector_product_rules(RuleSet& rules) {
  rules.add(Phase::Tune, "vector_product", vector_product);
}

}  // namespace tenon
