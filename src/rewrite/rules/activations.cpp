// GELU, SiLU and Softmax, written out.
#include <cmath>
#include <numbers>

#include "rewrite/builtin.h"

namespace tenon {
namespace {

Rule activation(const char* name, const Pattern& x, const Pattern& formula) {
  return Rule(formula)
      .require("a constant adds axes",
               [=](const Match& m) { return m[x].type() == m.root().type(); })
      .exclusive()
      .replace([=](const Match& m) { return call(name, m[x]); });
}

/// x * (1 + curve) / 2.
Pattern gated(const Pattern& x, const Pattern& curve) {
  return either({x * 0.5 * (1 + curve), x * (1 + curve) / 2, x * (0.5 + 0.5 * curve)});
}

Rule gelu() {
  using std::numbers::sqrt2;
  const Pattern x = any();
  return activation("Gelu", x, gated(x, op("Erf", {either({x / sqrt2, x * (1 / sqrt2)})})));
}

Rule gelu_tanh() {
  const double slope = std::sqrt(2 / std::numbers::pi);
  constexpr double bend = 0.044715;
  const Pattern x = any();
  const Pattern cubic = either({bend * op("Pow", {x, 3}), bend * x * x * x});
  const Pattern argument = either({slope * (x + cubic), slope * x * (1 + bend * x * x)});
  return activation("GeluTanh", x, gated(x, op("Tanh", {argument})));
}

Rule silu() {
  const Pattern x = any();
  return activation("Silu", x,
                    either({x * op("Sigmoid", {x}), x / (1 + op("Exp", {op("Neg", {x})}))}));
}

/// Only with the maximum subtracted: without it the formula overflows where the operator does not.
struct Exponentials {
  Pattern x = any();
  Pattern largest = op("ReduceMax", {x});
  Pattern shifted = whole(x - largest);
  Pattern weights = op("Exp", {shifted});
  Pattern total = op("ReduceSum", {weights});
};

Rule over_axes(const char* name, const Exponentials& p, const Pattern& formula) {
  return Rule(formula)
      .require("the maximum and the sum are over different axes",
               [=](const Match& m) { return m.attributes(p.largest) == m.attributes(p.total); })
      .exclusive()
      .replace([=](const Match& m) { return call(name, {m[p.x]}, m.attributes(p.total)); });
}

Rule softmax() {
  const Exponentials p;
  return over_axes("Softmax", p, p.weights / p.total);
}

Rule log_softmax() {
  const Exponentials p;
  return over_axes("LogSoftmax", p, p.shifted - op("Log", {p.total}));
}

}  // namespace

void add_activation_rules(RuleSet& rules) {
  rules.add(Phase::Fuse, "gelu", gelu).counted_as("Gelu");
  rules.add(Phase::Fuse, "gelu_tanh", gelu_tanh).counted_as("GeluTanh");
  rules.add(Phase::Fuse, "silu", silu).counted_as("Silu");
  rules.add(Phase::Fuse, "softmax", softmax).counted_as("Softmax");
  rules.add(Phase::Fuse, "log_softmax", log_softmax).counted_as("LogSoftmax");
}

}  // namespace tenon
