// What the functions in double precision are built from: the parts of a float, power series, and
// arithmetic in twice the precision. Values are f64, and exponents i64.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon::f64 {

inline constexpr int fraction_bits = 52;

inline Val abs(const Val& x) { return native_function(MathFunction::Abs, x); }
inline Val sqrt(const Val& x) { return native_function(MathFunction::Sqrt, x); }
Val with_sign_of(const Val& sign, const Val& magnitude);
/// Negates `value` where the sign bit of `sign` is set.
Val times_sign_of(const Val& sign, const Val& value);

struct Decomposed {
  Val mantissa;  ///< from 1 to below 2
  Val exponent;
};
/// Of a positive finite number, which may be denormal.
Decomposed decompose(const Val& x);
/// For an exponent of the normal range.
Val power_of_two(const Val& exponent);
/// For up to twice that range, so the result may be denormal or infinite.
Val times_power_of_two(const Val& x, const Val& exponent);

struct WholeNumber {
  Val as_float;
  Val as_integer;
};
/// The nearest to `x * factor`, which must be below 2^51 in magnitude.
WholeNumber nearest_whole(const Val& x, double factor);

/// The sum of coefficient(k) * x^(k - first), for k from `first` to `last`.
Val series(const Val& x, int first, int last, double (*coefficient)(int k));

constexpr double inverse_factorial(int n) {
  double factorial = 1;  // exact up to 22!
  for (int i = 2; i <= n; ++i) factorial *= i;
  return 1 / factorial;
}
/// The coefficients of atan and atanh.
constexpr double inverse_odd(int k) { return 1.0 / (2 * k + 1); }

/// A number of about 106 bits, as a sum in which `low` is lost when it is added to `high`.
struct DoubleWord {
  Val high;
  Val low;
};

inline DoubleWord exactly(const Val& x) { return {x, x.like(0)}; }
DoubleWord exact_sum(const Val& a, const Val& b);
DoubleWord exact_product(const Val& a, const Val& b);
DoubleWord add(const DoubleWord& a, const DoubleWord& b);
DoubleWord multiply(const DoubleWord& a, const DoubleWord& b);
DoubleWord divide(const Val& a, const DoubleWord& b);

}  // namespace tenon::f64
