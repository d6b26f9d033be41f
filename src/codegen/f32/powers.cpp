#include <cmath>
#include <numbers>

#include "codegen/f32/functions.h"
#include "codegen/f64/arithmetic.h"
#include "codegen/f64/exponentials.h"

namespace tenon::f32 {
namespace {

using enum DType;

/// As `log`, but in f64 and to 13 digits.
Val wide_log(const Val& x) {
  const auto [mantissa, exponent] = decompose_around_one(x);
  const Val m = convert(mantissa, F64);
  const Val e = convert(exponent, F64);
  const Val s = (m - 1) / (m + 1);
  return fma(e, m.like(std::numbers::ln2), (s + s) * f64::series(s * s, 0, 7, f64::inverse_odd));
}

/// Of an f64, to 12 digits, within the range of f32.
Val wide_exp(const Val& given) {
  const Val x = min(max(given, -110), 110);
  const auto [n, exponent] = f64::nearest_whole(x, std::numbers::log2e);
  const Val r = fma(n, x.like(-std::numbers::ln2), x);
  return f64::series(r, 0, 10, f64::inverse_factorial) * f64::power_of_two(exponent);
}

}  // namespace

Val pow(const Val& x, const Val& y) {
  const Val size = abs(x);
  const Val is_ordinary = (0 < size) & (size < INFINITY);
  const Val at_an_end = convert(select(equal(size, 0), x.like(-INFINITY), size), F64);
  const Val logarithm = select(is_ordinary, wide_log(size), at_an_end);
  return f64::signed_power(x, y, convert(wide_exp(convert(y, F64) * logarithm), F32));
}

// A quotient of two f32 numbers that is below 2^24 and not whole is 2^-48 of itself from being so.
Usual fmod(const Val& x, const Val& y) {
  const Val a = convert(abs(x), F64);
  const Val b = convert(abs(y), F64);
  const Val times = native_function(MathFunction::Floor, a / b);
  return {times_sign_of(x, convert(fma(-times, b, a), F32)),
          !((times < 0x1p24) & (abs(y) < INFINITY))};
}

}  // namespace tenon::f32
