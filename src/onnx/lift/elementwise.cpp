// Arithmetic, comparisons, casts and activations.
#include <cmath>
#include <limits>

#include "onnx/lifters.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Term fold_inputs(Call& node, std::string_view op) {
  const Terms inputs = node.inputs();
  Term result = inputs[0];
  for (std::size_t i = 1; i < inputs.size(); ++i) result = call(op, {result, inputs[i]});
  return result;
}

/// Bounds are attributes before opset 11 and inputs after. The upper one wins where they cross.
Term clip(Call& node) {
  Term x = node.input();
  const auto bound = [&](std::size_t i, Text name) {
    return node.has(name) ? x.scalar(node.number(name)) : node.optional_input(i);
  };
  if (const std::optional<Term> low = bound(1, "min")) x = max(x, reshape(*low, {}));
  if (const std::optional<Term> high = bound(2, "max")) x = min(x, reshape(*high, {}));
  return x;
}

Term is_inf(Call& node) {
  const Term x = node.input();
  const auto is = [&](Text attribute, double infinity) {
    return node.flag(attribute, true) ? equal(x, x.scalar(infinity)) : less(x, x);
  };
  return call("Or", {is("detect_positive", INFINITY), is("detect_negative", -INFINITY)});
}

Terms dropout(Call& node) {
  node.ignore({"ratio", "seed"});
  const Term x = node.input();
  const std::optional<Term> ratio = node.optional_input(1);
  if (const std::optional<Term> training = node.optional_input(2)) {
    const Term drops = ratio ? *training & !equal(*ratio, ratio->scalar(0)) : *training;
    node.require(equals(node.size(drops), 0), "Dropout in training mode is not supported");
  }
  return {x, expand(node.scalar(node.opset() < 10 ? x.dtype() : DType::Bool, 1), x.shape())};
}

Term unit_clamp(const Term& x) { return min(max(x, x.scalar(0)), x.scalar(1)); }
Term below_zero(const Term& x) { return less(x, x.scalar(0)); }

/// log(1 + exp(x)), written so that it neither overflows nor rounds the small side to zero.
Term softplus(const Term& x) {
  return call("Relu", x) + call("Log1p", call("Exp", -call("Abs", x)));
}

/// Registers a formula of the first input, worked in at least f32 and rounded once.
template <class Formula>
void add_activation(Lifters& lifters, const char* name, Formula formula) {
  lifters.add(name, [formula](Call& node) {
    const Term x = node.input();
    return cast(formula(node, cast(x, arithmetic_type(x.dtype()))), x.dtype());
  });
}

void add_activations(Lifters& lifters) {
  using X = const Term&;
  lifters.add("Gelu", [](Call& node) {
    const bool exact = node.choice("approximate", {"none", "tanh"}) == "none";
    return call(exact ? "Gelu" : "GeluTanh", node.input());
  });
  lifters.add("PRelu", [](Call& node) {
    const Term x = node.input();
    return reshape(where(below_zero(x), x * node.input(1), x), x.shape());
  });
  add_activation(lifters, "LeakyRelu", [](Call& node, X x) {
    return where(below_zero(x), x * node.number("alpha", 0.01), x);
  });
  add_activation(lifters, "ThresholdedRelu", [](Call& node, X x) {
    return where(less(x.scalar(node.number("alpha", 1)), x), x, x.scalar(0));
  });
  add_activation(lifters, "Elu", [](Call& node, X x) {
    return where(below_zero(x), call("Expm1", x) * node.number("alpha", 1), x);
  });
  add_activation(lifters, "Selu", [](Call& node, X x) {
    const Term negative = call("Expm1", x) * node.number("alpha", 1.67326319217681884765625);
    return where(below_zero(x), negative, x) * node.number("gamma", 1.05070102214813232421875);
  });
  add_activation(lifters, "Celu", [](Call& node, X x) {
    const double alpha = node.number("alpha", 1);
    return call("Relu", x) + min(call("Expm1", x / alpha) * alpha, x.scalar(0));
  });
  add_activation(lifters, "HardSigmoid", [](Call& node, X x) {
    return unit_clamp(x * node.number("alpha", 0.2) + node.number("beta", 0.5));
  });
  add_activation(lifters, "HardSwish",
                 [](Call&, X x) { return x * unit_clamp(x * (1.0 / 6) + 0.5); });
  add_activation(lifters, "Softplus", [](Call&, X x) { return softplus(x); });
  add_activation(lifters, "Softsign", [](Call&, X x) { return x / (call("Abs", x) + 1); });
  add_activation(lifters, "Mish", [](Call&, X x) { return x * call("Tanh", softplus(x)); });
  add_activation(lifters, "Swish",
                 [](Call& node, X x) { return x * call("Sigmoid", x * node.number("alpha", 1)); });
}

}  // namespace

void add_elementwise_lifters(Lifters& lifters) {
  lifters.add_unchanged({"Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sign", "Reciprocal"});
  lifters.add_unchanged(
      {"Equal", "Less", "LessOrEqual", "IsNaN", "Where", "And", "Or", "Xor", "Not"});
  lifters.add_unchanged({"BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"});
  lifters.add_unchanged({"Sqrt", "Floor", "Ceil", "Round", "Exp", "Log", "Log1p", "Expm1", "Erf"});
  lifters.add_unchanged({"Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Relu", "Sigmoid"});
  lifters.add_unchanged({"Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "ai.tenon.TensorMove"});

  lifters.add("Greater", [](Call& node) { return less(node.input(1), node.input(0)); });
  lifters.add("GreaterOrEqual",
              [](Call& node) { return less_equal(node.input(1), node.input(0)); });
  lifters.add("Min", [](Call& node) { return fold_inputs(node, "Min"); });
  lifters.add("Max", [](Call& node) { return fold_inputs(node, "Max"); });
  lifters.add("Sum", [](Call& node) { return fold_inputs(node, "Add"); });
  lifters.add("Mean", [](Call& node) {
    return fold_inputs(node, "Add") / static_cast<double>(node.inputs().size());
  });
  lifters.add("Mod",
              [](Call& node) { return call(node.flag("fmod") ? "Rem" : "Mod", node.inputs()); });
  lifters.add("BitShift", [](Call& node) {
    const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
    return call(left ? "ShiftLeft" : "ShiftRight", node.inputs());
  });
  lifters.add("Identity", [](Call& node) { return node.input(); });
  lifters.add("Clip", clip);
  lifters.add("IsInf", is_inf);
  lifters.add("Dropout", dropout);
  add_activations(lifters);
}

}  // namespace tenon::onnx
