// Gives each MatMul and Conv its kernel. The right operand is only viewed transposed: folding then
// stores a constant that way, and a kernel reads anything else where it lies.
#include <algorithm>

#include "backends/cuda/rules/rules.h"
#include "backends/rules/rules.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// A Cast to 16 bits is free at the end of its producer's kernel, unless the f32 value is needed
/// too. It would then be a launch of its own, which costs more than reading twice the bytes.
Term before_lone_rounding(const Term& x) {
  const Node* cast = x.value()->producer();
  if (cast == nullptr || !cast->is("Cast") || !half_floats.contains(x.dtype())) return x;
  const Value* wide = cast->input();
  const auto is_another = [&](const Use& use) {
    return !use.user->is("Cast") || use.user->output()->dtype() != x.dtype();
  };
  const bool is_alone =
      wide->dtype() == DType::F32 && std::ranges::any_of(wide->uses(), is_another);
  return is_alone ? x.term(cast->input()) : x;
}

Term row_product(const Match& m, std::string_view op, const Term& right, Attributes attributes) {
  const Term left = before_widening(m.operands()[0]);
  attributes.set("left", left.dtype());
  attributes.set("sums", m.root().dtype());
  return call(op, {before_lone_rounding(left), right}, std::move(attributes));
}

Rule row_matmul() {
  const Pattern b = any();
  return Rule(op("MatMul", {any(), b})).replace([=](const Match& m) {
    return row_product(m, "RowMatMul", move_axis(before_widening(m[b]), -1, -2), {});
  });
}

Rule row_conv() {
  const Pattern w = any();
  return Rule(op("Conv", {any(), w})).replace([=](const Match& m) {
    if (const std::optional<Term> depthwise = as_depthwise(m)) return *depthwise;
    const Size groups = m.root_node().attributes.size("groups");
    const Term filters = move_axis(before_widening(m[w]), -1, 0);
    const Shape rows{groups, floor_div(filters.size(0), groups), product(part(filters.shape(), 1))};
    return row_product(m, "RowConv", reshape(filters, rows),
                       Window::of(m.root_node()).attributes());
  });
}

}  // namespace

void add_row_product_rules(RuleSet& rules) {
  rules.add(Phase::Pack, "row_matmul", row_matmul);
  rules.add(Phase::Pack, "row_conv", row_conv);
}

}  // namespace tenon
