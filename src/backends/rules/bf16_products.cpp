// What `precision="bf16"` means: the operands of products are rounded. The packing rules look
// through the Cast that widens them again.
#include <algorithm>

#include "backends/rules/rules.h"
#include "ir/editing.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

bool is_widened(const Value* value) {
  const Node* producer = value->producer();
  return producer != nullptr && producer->is("Cast") && producer->input()->dtype() == BF16;
}

/// Rounding keeps the order of values, so a maximum that only products read may take rounded ones.
bool commutes_with_rounding(const Node& node) {
  const auto multiplies = [](const Use& use) { return is_product(use.user->op()); };
  return node.op().result_index ||
         (node.is("MaxPool") && std::ranges::all_of(node.output()->uses(), multiplies));
}

/// As early as can be, where a producer's epilogue can do it.
Term to_bf16(const Term& x) {
  const Node* producer = x.value()->producer();
  if (is_widened(x)) return x.term(producer->input());
  if (producer == nullptr || !commutes_with_rounding(*producer)) return cast(x, BF16);
  return call(producer->op().name, {to_bf16(x.term(producer->input()))}, producer->attributes);
}

Rule bf16_product(const PrecisionPlan& plan, DecodedWeights decoded) {
  const Pattern a = any();
  const Pattern b = any();
  return product_in("bf16", plan, a, b)
      .when([=](const Match& m) {
        return m.root().dtype() == F32 && !(is_widened(m[a]) && is_widened(m[b]));
      })
      .require("its weights are quantised already",
               [=](const Match& m) {
                 return decoded == DecodedWeights::Round || !is_constant_expression(m[b]) ||
                        narrowest_source_bytes(m[b]) > 1;
               })
      .replace([=](const Match& m) {
        const auto rounded = [](const Term& x) {
          return is_widened(x) ? x : cast(to_bf16(x), F32);
        };
        return call(m.root_node().op().name, {rounded(m[a]), rounded(m[b])},
                    m.root_node().attributes);
      });
}

}  // namespace

void add_bf16_rules(RuleSet& rules, const PrecisionPlan& plan, DecodedWeights decoded) {
  rules.add(Phase::Tune, "bf16_product", [=] { return bf16_product(plan, decoded); });
}

}  // namespace tenon
