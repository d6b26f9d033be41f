// Identities and canonical forms of arithmetic. Each gives the same bits for every input, NaN,
// infinities and signed zeros included: `x + 0` stays, since it turns -0 into +0.
#include <cmath>

#include "rewrite/builtin.h"

namespace tenon {
namespace {

/// Also refuses a constant whose rank would add axes.
Rule keeping_shape(const Pattern& pattern, const Pattern& x) {
  return Rule(pattern).when([=](const Match& m) { return m[x].shape() == m.root().shape(); });
}

Rule identity_operand() {
  const Pattern x = any();
  const auto zero = [](bool negative) {
    return any([negative](const Value& value) {
      const std::optional<double> number = scalar_in(&value);
      return number == 0 && (!is_float(value.dtype()) || std::signbit(*number) == negative);
    });
  };
  const Pattern forms = either({op("Mul", {x, 1}), op("Div", {x, 1}), op("Pow", {x, 1}),
                                op("Add", {x, zero(true)}), op("Sub", {x, zero(false)}),
                                op("Neg", {op("Neg", {x})}), op("Not", {op("Not", {x})})});
  return keeping_shape(forms, x).replace([=](const Match& m) { return m[x]; });
}

Pattern any_float() {
  return any([](const Value& value) { return is_float(value.dtype()); });
}

Rule square_as_product() {
  const Pattern x = any_float();
  return keeping_shape(op("Pow", {x, 2}), x).replace([=](const Match& m) { return m[x] * m[x]; });
}

Rule reciprocal() {
  const Pattern x = any_float();
  return keeping_shape(either({op("Div", {1, x}), op("Pow", {x, -1})}), x)
      .replace([=](const Match& m) { return call("Reciprocal", m[x]); });
}

Rule reciprocal_root() {
  const Pattern x = any_float();
  return keeping_shape(op("Pow", {x, -0.5}), x).replace([=](const Match& m) {
    return call("Reciprocal", call("Pow", {m[x], m[x].scalar(0.5)}));
  });
}

}  // namespace

void add_arithmetic_rules(RuleSet& rules) {
  rules.add(Phase::Simplify, "identity_operand", identity_operand);
  rules.add(Phase::Simplify, "square_as_product", square_as_product);
  rules.add(Phase::Simplify, "reciprocal", reciprocal);
  rules.add(Phase::Simplify, "reciprocal", reciprocal_root);
}

}  // namespace tenon
