// The elementary functions in f32, as vector code without branches. The coefficients are minimax
// fits of the stated forms.
#pragma once

#include "codegen/f64/arithmetic.h"

namespace tenon::f32 {

/// A result that holds for the arguments that programs really have.
struct Usual {
  Val value;
  /// The lanes for which it does not hold.
  Val is_unusual;
};

Val exp(const Val& x);
Val expm1(const Val& x);
Val log(const Val& x);
Val log1p(const Val& x);
Val sigmoid(const Val& x);
Val tanh(const Val& x);
Val erf(const Val& x);
Usual sinh(const Val& x);
Usual cosh(const Val& x);
Usual asinh(const Val& x);
Usual acosh(const Val& x);
Val atanh(const Val& x);

Usual sin(const Val& x);
Usual cos(const Val& x);
Usual tan(const Val& x);
Val asin(const Val& x);
Val acos(const Val& x);
Val atan(const Val& x);

/// Both are worked in f64, so a result that f32 can hold is exact.
Val pow(const Val& x, const Val& y);
Usual fmod(const Val& x, const Val& y);

/// Coefficients from the constant term up.
Val polynomial(const Val& x, std::initializer_list<double> coefficients);
using f64::abs;
using f64::sqrt;
/// Of a positive finite number, which may be denormal: m from sqrt(1/2) to sqrt(2), and the integer
/// e for which it is m * 2^e.
f64::Decomposed decompose_around_one(const Val& x);
/// Negates `value` where the sign bit of `sign` is set.
Val times_sign_of(const Val& sign, const Val& value);

}  // namespace tenon::f32
