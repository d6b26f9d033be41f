#include "codegen/f64/exponentials.h"

#include <cmath>
#include <numbers>

#include "codegen/f64/arithmetic.h"

namespace tenon::f64 {
namespace {

using std::numbers::ln2;
/// What rounding ln 2 to a double leaves out.
constexpr double ln2_low = 0x1.abc9e3b39803fp-56;
/// Beyond this magnitude, exp is 0 or infinite.
constexpr double exp_limit = 750;
/// Beyond this, 1 is lost beside the number.
constexpr double huge = 0x1p60;

/// exp x = (1 + head + tail) * 2^exponent, where the tail is below 0.07.
struct Exponential {
  Val head;
  Val tail;
  Val exponent;

  /// `offset + head + tail`, with little more than the error of one rounding.
  Val plus(const Val& offset) const {
    const DoubleWord sum = exact_sum(offset, head);
    return sum.high + (sum.low + tail);
  }
  /// exp x * 2^shift.
  Val value(int shift = 0) const {
    return times_power_of_two(plus(head.like(1)), exponent + shift);
  }
};

Exponential split_exponential(const DoubleWord& x) {
  const Val high = min(max(x.high, -exp_limit), exp_limit);
  const Val low = select(abs(x.high) < exp_limit, x.low, high.like(0));
  const auto [n, exponent] = nearest_whole(high, std::numbers::log2e);
  // The first of these is exact, and |r| is at most ln 2 / 2.
  const DoubleWord r = exact_sum(fma(n, n.like(-ln2), high), fma(n, n.like(-ln2_low), low));
  const Val tail =
      fma(r.high * r.high, series(r.high, 2, 14, inverse_factorial), fma(r.low, r.high, r.low));
  return {r.high, tail, exponent};
}

Val half_of_exp(const Val& x) { return split_exponential(exactly(x)).value(-1); }

/// To about 70 bits, since pow magnifies the error up to 750 times.
/// With x = m * 2^e and m near 1, log m = 2 atanh s for s = (m - 1) / (m + 1).
DoubleWord precise_log(const Val& x) {
  const auto [mantissa, exponent] = decompose(x);
  const Val is_high = std::numbers::sqrt2 < mantissa;
  const Val m = select(is_high, mantissa * 0.5, mantissa);
  const Val e = convert(select(is_high, exponent + 1, exponent), DType::F64);

  const DoubleWord s = divide(m - 1, exact_sum(m, m.like(1)));
  const DoubleWord square = multiply(s, s);
  DoubleWord sum = exactly(series(square.high, 3, 13, inverse_odd));
  for (const int odd : {5, 3, 1})
    sum = add(divide(x.like(1), exactly(x.like(odd))), multiply(square, sum));
  const DoubleWord of_mantissa = multiply({s.high * 2, s.low * 2}, sum);
  const DoubleWord result = add(multiply(exactly(e), {x.like(ln2), x.like(ln2_low)}), of_mantissa);

  const Val is_ordinary = (0 < x) & (x < INFINITY);
  const Val special = select(x < 0, x.like(NAN), select(equal(x, 0), x.like(-INFINITY), x));
  return {select(is_ordinary, result.high, special), select(is_ordinary, result.low, x.like(0))};
}

Val is_whole(const Val& x) { return equal(native_function(MathFunction::Floor, x), x); }

/// log(1 + x + excess), where the excess equals x if that is huge, and may have overflowed.
Val log1p_with_excess(const Val& x, const Val& excess) {
  const Val is_huge = huge < x;
  return log1p(select(is_huge, x, x + excess)) + select(is_huge, x.like(ln2), x.like(0));
}

}  // namespace

Val exp(const Val& x) { return split_exponential(exactly(x)).value(); }

Val expm1(const Val& x) {
  // Below -40 the result is -1.
  const Exponential e = split_exponential(exactly(max(x, -40)));
  const Val scaled = e.plus(1 - power_of_two(-min(e.exponent, 2 * fraction_bits)));
  return with_sign_of(x, times_power_of_two(scaled, e.exponent));
}

Val sigmoid(const Val& x) {
  const Val small = exp(-abs(x));
  return select(x < 0, small, x.like(1)) / (1 + small);
}

Val log(const Val& x) { return precise_log(x).high; }

Val log1p(const Val& x) {
  const DoubleWord sum = exact_sum(x, x.like(1));
  const DoubleWord logarithm = precise_log(sum.high);
  const Val correction = select((-1 < x) & (x < INFINITY), sum.low / sum.high, x.like(0));
  return with_sign_of(x, logarithm.high + (logarithm.low + correction));
}

// The error before the last rounding is below half a unit, which makes representable powers exact.
Val pow(const Val& x, const Val& y) {
  const DoubleWord logarithm = precise_log(abs(x));
  const DoubleWord product = exact_product(y, logarithm.high);
  return signed_power(
      x, y, split_exponential({product.high, fma(y, logarithm.low, product.low)}).value());
}

Val signed_power(const Val& x, const Val& y, const Val& of_magnitude) {
  const Val magnitude = select(equal(abs(x), 1) | equal(y, 0), x.like(1), of_magnitude);
  const Val is_odd = is_whole(y) & !is_whole(y * 0.5);
  const Val is_complex = (x < 0) & (-INFINITY < x) & !is_whole(y);
  return select(is_complex, x.like(NAN), select(is_odd, with_sign_of(x, magnitude), magnitude));
}

Val sinh(const Val& x) {
  const Val tail = series(x * x, 1, 9, [](int k) { return inverse_factorial(2 * k + 1); });
  const Val half = half_of_exp(abs(x));
  return select(abs(x) < 1, fma(x * (x * x), tail, x), with_sign_of(x, half - 0.25 / half));
}

Val cosh(const Val& x) {
  const Val half = half_of_exp(abs(x));
  return half + 0.25 / half;
}

Val tanh(const Val& x) {
  const Val e = expm1(-2 * abs(x));
  return with_sign_of(x, e / (e + 2));
}

Val asinh(const Val& x) {
  const Val excess = x * x / (1 + sqrt(fma(x, x, x.like(1))));
  return with_sign_of(x, log1p_with_excess(abs(x), excess));
}

Val acosh(const Val& x) {
  const Val t = x - 1;
  return select(x < 1, x.like(NAN), log1p_with_excess(t, sqrt(fma(t, t, t + t))));
}

Val atanh(const Val& x) { return with_sign_of(x, 0.5 * log1p(2 * abs(x) / (1 - abs(x)))); }

}  // namespace tenon::f64
