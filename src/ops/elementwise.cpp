// Operators whose every element depends only on the input elements that broadcast to it.
#include <cmath>
#include <numbers>

#include "ops/builtin.h"
#include "support/error.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

using X = const Expr&;

/// By squaring. From an exponent of 64, any base but 0 and ±1 has overflowed.
Expr integer_power(X base, X exponent) {
  const Expr wide = cast(exponent, DType::I64);
  const Expr odd = wide & 1;
  const Expr bits = select(less(wide, 0) | less(63, wide), 64 + odd, wide);
  Expr result = Expr::integer(base.dtype(), 1);
  Expr square = base;
  for (int bit = 1; bit <= 64; bit *= 2) {
    result = select(equal(bits & bit, 0), result, result * square);
    square = square * square;
  }
  return select(less(wide, 0) & !equal(abs(base), 1), 0, result);
}

Expr power(const Element& e) {
  const Expr x = e[0];
  const Expr y = e[1];
  if (!is_float(x.dtype())) {
    if (!is_float(y.dtype())) return integer_power(x, y);
    return cast(call(MathFunction::Pow, cast(x, DType::F64), y), x.dtype());
  }
  const std::optional<double> known = scalar_in(e.node.input(1));
  if (known == 1) return x;
  if (known == 2) return x * x;
  if (known == 3) return x * x * x;
  if (known == -1) return 1 / x;
  // Unlike sqrt, pow takes -0 to +0 and -inf to +inf.
  const Expr root = select(equal(x, -INFINITY), INFINITY, sqrt(x + 0));
  if (known == 0.5) return root;
  if (known == -0.5) return 1 / root;
  return call(MathFunction::Pow, x, y);
}

Expr remainder(X a, X b) { return is_float(a.dtype()) ? call(MathFunction::Fmod, a, b) : a % b; }

/// Takes the sign of the divisor.
Expr modulo(X a, X b) {
  const Expr rest = remainder(a, b);
  const Expr wrapped = select((!equal(rest, 0)) & (less(rest, 0) ^ less(b, 0)), rest + b, rest);
  if (!is_float(a.dtype())) return wrapped;
  return select(equal(rest, 0), select(less(b, 0), -abs(rest), abs(rest)), wrapped);
}

/// tanh(u) is 2*sigmoid(2u) - 1, which spares the negative tail a cancellation.
Expr gelu_tanh(X x) {
  const double scale = 2 * std::sqrt(2 / std::numbers::pi);
  return x * sigmoid(x * (scale + scale * 0.044715 * (x * x)));
}

void define_arithmetic(Registry& ops) {
  const auto binary_op = [&](const char* name, DTypeSet types, auto compute) {
    return ops.op(name).input("A", types).input("B", "A").elementwise(compute);
  };
  binary_op("Add", numeric, [](X a, X b) { return a + b; }).commutative();
  binary_op("Sub", numeric, [](X a, X b) { return a - b; });
  binary_op("Mul", numeric, [](X a, X b) { return a * b; }).commutative().role(Role::Scaling);
  binary_op("Div", numeric, [](X a, X b) { return a / b; });
  binary_op("Mod", numeric, modulo);
  binary_op("Rem", numeric, remainder);
  binary_op("Min", numeric, [](X a, X b) { return min(a, b); }).commutative();
  binary_op("Max", numeric, [](X a, X b) { return max(a, b); }).commutative();
  ops.op("Pow").input("X", numeric).input("Y", numeric).elementwise(power);

  binary_op("Equal", numeric | boolean, [](X a, X b) { return equal(a, b); }).commutative();
  binary_op("Less", numeric, [](X a, X b) { return less(a, b); });
  binary_op("LessOrEqual", numeric, [](X a, X b) { return less_equal(a, b); });

  for (const auto& [prefix, types] : {std::pair{"", boolean}, {"Bitwise", integers}}) {
    const auto named = [prefix = std::string(prefix)](const char* name) { return prefix + name; };
    binary_op(named("And").c_str(), types, [](X a, X b) { return a & b; }).commutative();
    binary_op(named("Or").c_str(), types, [](X a, X b) { return a | b; }).commutative();
    binary_op(named("Xor").c_str(), types, [](X a, X b) { return a ^ b; }).commutative();
  }
  binary_op("ShiftLeft", integers, [](X a, X b) { return binary(ExprKind::ShiftLeft, a, b); });
  binary_op("ShiftRight", integers, [](X a, X b) { return binary(ExprKind::ShiftRight, a, b); });

  ops.op("Where")
      .input("condition", boolean)
      .input("X", any_type)
      .input("Y", "X")
      .role(Role::Choice)
      .elementwise(select);
}

void define_unary(Registry& ops) {
  const auto unary_op = [&](const char* name, DTypeSet types, auto compute) {
    ops.op(name).input("X", types).elementwise(compute);
  };
  unary_op("Neg", floats | signed_integers, [](X x) { return -x; });
  unary_op("Abs", numeric, [](X x) { return abs(x); });
  unary_op("Not", boolean, [](X x) { return !x; });
  unary_op("BitwiseNot", integers, [](X x) { return -x - 1; });
  unary_op("IsNaN", floats, is_nan);
  unary_op("Reciprocal", floats, [](X x) { return 1 / x; });
  unary_op("Sign", numeric,
           [](X x) { return select(less(0, x), 1, select(less(x, 0), -1, x + 0)); });
  unary_op("Relu", numeric, [](X x) { return max(x, 0); });
  unary_op("Gelu", floats, [](X x) { return 0.5 * x * (1 + erf(x * (1 / std::numbers::sqrt2))); });
  unary_op("GeluTanh", floats, gelu_tanh);
  unary_op("Silu", floats, [](X x) { return x * sigmoid(x); });

  using enum MathFunction;
  const std::initializer_list<std::pair<const char*, MathFunction>> functions = {
      {"Sqrt", Sqrt},   {"Floor", Floor}, {"Ceil", Ceil},   {"Round", Round},     {"Exp", Exp},
      {"Log", Log},     {"Tanh", Tanh},   {"Erf", Erf},     {"Sigmoid", Sigmoid}, {"Sin", Sin},
      {"Cos", Cos},     {"Tan", Tan},     {"Asin", Asin},   {"Acos", Acos},       {"Atan", Atan},
      {"Sinh", Sinh},   {"Cosh", Cosh},   {"Asinh", Asinh}, {"Acosh", Acosh},     {"Atanh", Atanh},
      {"Log1p", Log1p}, {"Expm1", Expm1}};
  for (const auto& entry : functions) {
    unary_op(entry.first, floats, [function = entry.second](X x) { return call(function, x); });
  }

  ops.op("Cast")
      .input("X", numeric | boolean)
      .attribute("to", AttributeKind::DType)
      .role(Role::Cast)
      .elementwise([](const Element& e) {
        const DType to = e.attributes().dtype("to");
        if (!(numeric | boolean).contains(to)) fail("cannot compute in {}", name_of(to));
        return cast(e[0], to);
      });
}

}  // namespace

void define_elementwise(Registry& ops) {
  define_arithmetic(ops);
  define_unary(ops);
}

}  // namespace tenon
