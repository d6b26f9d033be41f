// Arithmetic, comparisons and logic.
#include <algorithm>
#include <cmath>
#include <limits>

#include "frontends/onnx/lift/casts.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"

namespace tenon::onnx {
namespace {

/// Bounds are attributes before opset 11 and inputs after. The upper one wins where they cross.
Term clip(Call& node) {
  Term x = node.input();
  constexpr double largest = std::numeric_limits<float>::max();
  const auto bound = [&](std::size_t i, Text name, double fallback) {
    const bool is_attribute = node.opset() < 11 && (is_float(x.dtype()) || node.has(name));
    return is_attribute ? x.scalar(node.number(name, fallback)) : node.optional_input(i);
  };
  if (const std::optional<Term> low = bound(1, "min", -largest)) x = max(x, reshape(*low, {}));
  if (const std::optional<Term> high = bound(2, "max", largest)) x = min(x, reshape(*high, {}));
  return x;
}

/// An 8-bit float as the f32 that it stands for, and any other as it is.
Term decoded(const Term& x) {
  return narrow_types.contains(x.dtype()) ? convert(x, DType::F32) : x;
}

Term is_inf(Call& node) {
  const Term x = decoded(node.input());
  const auto is = [&](Text attribute, double infinity) {
    return node.flag(attribute, true) ? equal(x, x.scalar(infinity)) : less(x, x);
  };
  return call("Or", {is("detect_positive", INFINITY), is("detect_negative", -INFINITY)});
}

bool is_strided(const Size& size) {
  return std::ranges::any_of(size.terms(), [](const Size::Term& term) {
    return term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::FloorDiv;
  });
}

/// Where a skip connection meets a path that shrank and grew again, one size has two formulas. Were
/// either allowed to be a 1 that broadcasts, the sum could not overwrite an operand.
Term add(Call& node) {
  Terms operands = node.inputs();
  if (operands.size() != 2) return call("Add", operands);
  const Shape shape = operands[0].shape();
  const Shape other = operands[1].shape();
  const auto may_be_equal = [](const Size& a, const Size& b) {
    return a == b || (is_strided(a) && is_strided(b));
  };
  if (!std::ranges::equal(shape, other, may_be_equal)) return call("Add", operands);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (node.assume(equals(shape[axis], other[axis])))
      operands[1] = slice(operands[1], axis, 0, shape[axis]);
  }
  return call("Add", operands);
}

/// The sum of all inputs over `divisor`. Partial sums of 16-bit floats are kept in f32, since they
/// may overflow where the result does not.
Term sum_over(Call& node, std::size_t divisor) {
  Terms terms = node.inputs();
  if (terms.size() <= 2 && divisor == 1) return fold("Add", terms);
  std::ranges::transform(terms, terms.begin(), widened);
  return cast(fold("Add", terms) / static_cast<double>(divisor), node.input().dtype());
}

}  // namespace

void add_elementwise_lifters(Lifters& lifters) {
  lifters.add("Add", add);
  lifters.add_unchanged({"Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sign", "Reciprocal"});
  lifters.add_unchanged({"Less", "LessOrEqual", "Where", "And", "Or", "Xor", "Not"});
  lifters.add_unchanged({"BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"});
  lifters.add_unchanged({"Sqrt", "Floor", "Ceil", "Round", "Exp", "Log", "Log1p", "Expm1", "Erf"});
  lifters.add_unchanged({"Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Relu", "Sigmoid"});
  lifters.add_unchanged({"Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "ai.tenon.TensorMove"});

  lifters.add("Equal", [](Call& node) {
    return equal(as_comparable(node.input(0)), as_comparable(node.input(1)));
  });
  lifters.add("Greater", [](Call& node) { return less(node.input(1), node.input(0)); });
  lifters.add("GreaterOrEqual",
              [](Call& node) { return less_equal(node.input(1), node.input(0)); });
  lifters.add("Min", [](Call& node) { return fold("Min", node.inputs()); });
  lifters.add("Max", [](Call& node) { return fold("Max", node.inputs()); });
  lifters.add("Sum", [](Call& node) { return sum_over(node, 1); });
  lifters.add("Mean", [](Call& node) { return sum_over(node, node.input_count()); });
  lifters.add("Mod",
              [](Call& node) { return call(node.flag("fmod") ? "Rem" : "Mod", node.inputs()); });
  lifters.add("BitShift", [](Call& node) {
    const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
    return call(left ? "ShiftLeft" : "ShiftRight", node.inputs());
  });
  lifters.add("Clip", clip);
  lifters.add("IsNaN", [](Call& node) { return call("IsNaN", decoded(node.input())); });
  lifters.add("IsInf", is_inf);
}

}  // namespace tenon::onnx
