// Gives each MatMul and Conv its kernel. The right operand is only viewed transposed: folding then
// stores a constant that way, and a kernel reads anything else where it lies.
#include <algorithm>

#include "backends/cuda/rules/rules.h"
#include "backends/rules/rules.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

bool only_passes_on(const Node& node) { return node.is("Cast") || node.op().form == Form::View; }

int64_t products_reading(const Value& value) {
  int64_t count = 0;
  for (const Use& use : value.uses()) {
    if (only_passes_on(*use.user)) count += products_reading(*use.user->output());
    count += use.user->op().form == Form::Family && use.operand == 0 ? 1 : 0;
  }
  return count;
}

Term row_product(const Match& m, std::string_view op, const Term& right, Attributes attributes) {
  const Term left = m.operands()[0];
  const Value* source = left;
  while (source->producer() != nullptr && only_passes_on(*source->producer()))
    source = source->producer()->input();
  // More than these do not run at once.
  attributes.set("siblings",
                 Size(std::min<int64_t>(products_reading(*source), m.target().streams())));
  attributes.set("sums", m.root().dtype());
  return call(op, {before_widening(left), right}, std::move(attributes));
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
