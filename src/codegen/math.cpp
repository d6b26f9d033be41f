#include "codegen/math.h"

#include "codegen/f32/functions.h"
#include "codegen/math_f64.h"

namespace tenon {
namespace {

/// In f64, a lane at a time.
Val call_per_lane(MathFunction function, const Val& x, const Val& y) {
  KernelBuilder& b = *x.builder;
  const Var results(convert(splat(x, y.lanes), DType::F64));
  const Val second = convert(y, DType::F64);
  b.for_range(b.integer(results.get().lanes), [&](const Val& i) {
    results.set(with_lane(results, i, b.call_table(function, lane(results, i), lane(second, i))));
  });
  return convert(results, x.dtype);
}

}  // namespace

Val emit_function(MathFunction function, const Val& x, const std::optional<Val>& second) {
  using enum MathFunction;
  if (is_native(function)) return native_function(function, x);
  const Val y = second.value_or(x.like(0));
  if (x.dtype != DType::F32 || y.dtype != DType::F32) {
    if (!takes_vectors_in_f64(function)) return call_per_lane(function, x, y);
    return convert(emit_in_f64(function, convert(x, DType::F64), convert(y, DType::F64)), x.dtype);
  }
  // Each lane gets the same bits, whatever its neighbours hold.
  const auto or_by_table = [&](const f32::Usual& usual) {
    const Var result(usual.value);
    x.builder->if_rarely(any_lane(usual.is_unusual), [&] {
      result.set(select(usual.is_unusual, call_per_lane(function, x, y), usual.value));
    });
    return result.get();
  };
  switch (function) {
    case Exp: return f32::exp(x);
    case Expm1: return f32::expm1(x);
    case Log: return f32::log(x);
    case Log1p: return f32::log1p(x);
    case Sigmoid: return f32::sigmoid(x);
    case Tanh: return f32::tanh(x);
    case Erf: return f32::erf(x);
    case Sinh: return or_by_table(f32::sinh(x));
    case Cosh: return or_by_table(f32::cosh(x));
    case Asinh: return or_by_table(f32::asinh(x));
    case Acosh: return or_by_table(f32::acosh(x));
    case Atanh: return f32::atanh(x);
    case Sin: return or_by_table(f32::sin(x));
    case Cos: return or_by_table(f32::cos(x));
    case Tan: return or_by_table(f32::tan(x));
    case Asin: return f32::asin(x);
    case Acos: return f32::acos(x);
    case Atan: return f32::atan(x);
    case Pow: return f32::pow(x, y);
    default: return or_by_table(f32::fmod(x, y));
  }
}

}  // namespace tenon
