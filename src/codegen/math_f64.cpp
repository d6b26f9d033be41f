#include "codegen/math_f64.h"

#include <cmath>
#include <numbers>

#include "codegen/f64/arithmetic.h"
#include "codegen/f64/exponentials.h"
#include "codegen/f64/trigonometry.h"
#include "support/error.h"

namespace tenon {
namespace f64 {
namespace {

/// For |x| up to 1.
Val erf_by_series(const Val& x) {
  const Val tail = series(-(x * x), 1, 18, [](int k) {
    return 2 * std::numbers::inv_sqrtpi * inverse_factorial(k) / (2 * k + 1);
  });
  return x * fma(-(x * x), tail, x.like(2 * std::numbers::inv_sqrtpi));
}

/// For x from 1 to 6, by Laplace's continued fraction:
/// erfc x = exp(-x^2) / sqrt(pi) / (x + (1/2) / (x + (2/2) / (x + (3/2) / ...))).
Val erfc_by_fraction(const Val& x) {
  // After n levels the error is about exp(-2 x sqrt(2 n)).
  const Var level(native_function(MathFunction::Floor, 180 / (x * x) + 12));
  const Var numerator(x);
  const Var denominator(x.like(1));
  x.builder->while_loop([&] { return 0 < level; },
                        [&] {
                          const Val below = numerator;
                          numerator.set(fma(x, below, level * 0.5 * denominator));
                          denominator.set(below);
                          level.set(level - 1);
                        });
  return exp(-(x * x)) * std::numbers::inv_sqrtpi * (denominator / numerator);
}

Val erf(const Val& x) {
  const Var result(erf_by_series(x));
  // From 6 on, erfc is less than half a unit in the last place of 1.
  x.builder->if_else(1 < abs(x),
                     [&] { result.set(with_sign_of(x, 1 - erfc_by_fraction(min(abs(x), 6)))); });
  return result;
}

/// Long division, with digits small enough that each step is exact.
Val fmod(const Val& x, const Val& y) {
  constexpr int digit_bits = 50;
  const Val is_defined = (abs(x) < INFINITY) & (0 < abs(y));
  const Var rest(select(is_defined, abs(x), x.like(NAN)));
  const Decomposed divisor = decompose(abs(y));
  x.builder->while_loop([&] { return abs(y) <= rest; },
                        [&] {
                          const Val exponent =
                              max(decompose(rest).exponent - digit_bits, divisor.exponent);
                          const Val multiple = times_power_of_two(divisor.mantissa, exponent);
                          // The division may round up to the next digit.
                          const Val digit = native_function(MathFunction::Floor, rest / multiple);
                          const Val left = fma(-digit, multiple, rest);
                          rest.set(select(left < 0, left + multiple, left));
                        });
  return with_sign_of(x, rest);
}

}  // namespace
}  // namespace f64

Val emit_in_f64(MathFunction function, const Val& x, const Val& y) {
  ensure(x.dtype == DType::F64 && (x.lanes == 1 || takes_vectors_in_f64(function)),
         "a function in f64 cannot take this value");
  using enum MathFunction;
  switch (function) {
    case Exp: return f64::exp(x);
    case Log: return f64::log(x);
    case Tanh: return f64::tanh(x);
    case Erf: return f64::erf(x);
    case Sigmoid: return f64::sigmoid(x);
    case Pow: return f64::pow(x, y);
    case Fmod: return f64::fmod(x, y);
    case Sin: return f64::sin(x);
    case Cos: return f64::cos(x);
    case Tan: return f64::tan(x);
    case Asin: return f64::asin(x);
    case Acos: return f64::acos(x);
    case Atan: return f64::atan(x);
    case Sinh: return f64::sinh(x);
    case Cosh: return f64::cosh(x);
    case Asinh: return f64::asinh(x);
    case Acosh: return f64::acosh(x);
    case Atanh: return f64::atanh(x);
    case Log1p: return f64::log1p(x);
    case Expm1: return f64::expm1(x);
    default: return native_function(function, x);
  }
}

}  // namespace tenon
