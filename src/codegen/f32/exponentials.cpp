#include <cfloat>
#include <cmath>
#include <numbers>

#include "codegen/f32/functions.h"
#include "codegen/math.h"

namespace tenon {
namespace f32 {
namespace {

// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
constexpr double ln2_high = 355.0 / 512;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;
constexpr int fraction_bits = 23;
constexpr int exponent_bias = 127;

Val clamp(const Val& x, double low, double high) { return min(max(x, low), high); }
Val power_of_two(const Val& exponent) {
  return reinterpret((exponent + exponent_bias) << fraction_bits, DType::F32);
}

/// exp(x) = exp(rest) * 2^exponent.
struct Exponential {
  Val rest;
  Val exponent;
  Val whole;  // the exponent as a float

  Val mantissa() const {
    return polynomial(rest,
                      {1, 1, 0.499999937, 0.166665214, 0.0416683404, 0.00836864494, 0.00138168624});
  }
};

Exponential split_exponential(const Val& x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
  const Val shifter = x.like(0x1.8p23);
  const Val shifted = fma(x, x.like(std::numbers::log2e), shifter);
  const Val n = shifted - shifter;
  const Val r = fma(n, x.like(-ln2_low), fma(n, x.like(-ln2_high), x));
  return {r, reinterpret(shifted, DType::I32) - reinterpret(shifter, DType::I32), n};
}

constexpr int avx512_lanes = 16;

/// x * 2^exponent in one instruction of AVX-512, with the same bits as two exact scalings give.
Val scaled(const Val& x, const Val& exponent) {
  KernelBuilder& b = *x.builder;
  constexpr int usual_rounding = 4;
  return {&b,
          b.intrinsic("llvm.x86.avx512.mask.scalef.ps.512", {},
                      {x.ref, exponent.ref, x.ref, b.integer(-1, DType::I16).ref,
                       b.integer(usual_rounding, DType::I32).ref}),
          x.dtype, x.lanes};
}

/// x * P(x^2) / Q(x^2), which is exactly ±1 from `limit` on.
Val saturating_odd(const Val& x, double limit, std::initializer_list<double> numerator,
                   std::initializer_list<double> denominator) {
  const Val square = min(x * x, limit * limit);
  const Val top = polynomial(square, numerator);
  return clamp(x * (top / polynomial(square, denominator)), -1, 1);
}

/// Below these, neither an exponential nor a square overflows.
constexpr double largest_exponent = 88;
constexpr double largest_root = 1e18;

}  // namespace

Val polynomial(const Val& x, std::initializer_list<double> coefficients) {
  const auto* coefficient = std::prev(coefficients.end());
  Val sum = x.like(*coefficient);
  while (coefficient != coefficients.begin()) sum = fma(sum, x, x.like(*--coefficient));
  return sum;
}

Val times_sign_of(const Val& sign, const Val& value) {
  return reinterpret(binary(ExprKind::Xor, reinterpret(value, DType::I32),
                            reinterpret(sign, DType::I32) & INT32_MIN),
                     DType::F32);
}

// Scaling in two halves reaches both the denormals and infinity.
Val exp(const Val& x) {
  const Exponential e = split_exponential(clamp(x, -104, 89));
  if (x.lanes == avx512_lanes && x.builder->machine().has("avx512f"))
    return scaled(e.mantissa(), e.whole);
  const Val half = e.exponent >> 1;
  return e.mantissa() * power_of_two(half) * power_of_two(e.exponent - half);
}

f64::Decomposed decompose_around_one(const Val& x) {
  const Val is_denormal = x < FLT_MIN;
  const Val bits = reinterpret(select(is_denormal, x * 0x1p23, x), DType::I32);
  const Val exponent =
      (bits - reinterpret(x.like(std::numbers::sqrt2 / 2), DType::I32)) >> fraction_bits;
  return {reinterpret(bits - (exponent << fraction_bits), DType::F32),
          select(is_denormal, exponent - fraction_bits, exponent)};
}

// With x = m * 2^e and m near 1, log m = 2 atanh(s) for s = (m - 1) / (m + 1).
Val log(const Val& x) {
  const auto [m, exponent] = decompose_around_one(x);
  const Val e = convert(exponent, DType::F32);
  const Val s = (m - 1) / (m + 1);
  const Val tail = s * (s * s) * polynomial(s * s, {0.666667742, 0.399777495, 0.298671026});
  const Val result = fma(e, x.like(ln2_high), fma(s, x.like(2), fma(e, x.like(ln2_low), tail)));
  const Val special = select(x < 0, x.like(NAN), select(equal(x, 0), x.like(-INFINITY), x));
  return select((0 < x) & (x < INFINITY), result, special);
}

Val tanh(const Val& x) {
  return saturating_odd(x, 9.01,
                        {0.999999979, 0.133803717, 0.00349481123, 2.05962774e-05, 1.33368534e-08},
                        {1, 0.467136871, 0.0258740274, 0.000328436355, 7.7692851e-07});
}

Val erf(const Val& x) {
  return saturating_odd(
      x, 3.92,
      {1.12837915, 0.19040728, 0.0527488361, 0.00376565346, 0.000284883827, 2.05008459e-06},
      {1, 0.502076799, 0.114109453, 0.0149692892, 0.0011625449, 3.80917449e-05});
}

Val sigmoid(const Val& x) {
  const Val small = exp_of_non_positive(-native_function(MathFunction::Abs, x));
  return select(x < 0, small, x.like(1)) / (1 + small);
}

// With half the power, which cannot overflow before the result does. Below -20 the result is -1.
Val expm1(const Val& x) {
  const auto [r, exponent, whole] = split_exponential(clamp(x, -20, 89));
  const Val excess =
      fma(r * r,
          polynomial(r, {0.500000006, 0.166665424, 0.0416662803, 0.00836665975, 0.00139465789}), r);
  const Val half = power_of_two(exponent - 1);
  return select(abs(x) < 0x1p-30, x, 2 * fma(half, excess, half - 0.5));
}

// The quotient puts back what rounding 1 + x has lost.
Val log1p(const Val& x) {
  const Val sum = 1 + x;
  const Val lost = select((0 < sum) & (sum < 0x1p24), (x - (sum - 1)) / sum, x.like(0));
  return select(equal(x, 0), x, log(sum) + lost);
}

Usual sinh(const Val& x) {
  const Val e = expm1(abs(x));
  return {times_sign_of(x, select(abs(x) < 0x1p-30, abs(x), 0.5 * (e + e / (e + 1)))),
          largest_exponent < abs(x)};
}

Usual cosh(const Val& x) {
  const Val e = exp(abs(x));
  return {fma(e, x.like(0.5), 0.5 / e), largest_exponent < abs(x)};
}

Usual asinh(const Val& x) {
  const Val excess = x * x / (1 + sqrt(fma(x, x, x.like(1))));
  return {times_sign_of(x, log1p(abs(x) + excess)), largest_root < abs(x)};
}

Usual acosh(const Val& x) {
  const Val t = x - 1;
  return {select(x < 1, x.like(NAN), log1p(t + sqrt(fma(t, t, t + t)))), largest_root < x};
}

Val atanh(const Val& x) { return times_sign_of(x, 0.5 * log1p(2 * abs(x) / (1 - abs(x)))); }

}  // namespace f32

Val exp_of_non_positive(const Val& x) {
  using namespace f32;
  // Below this the exponent is -127, whose power of two has the bits of zero.
  const Exponential e = split_exponential(max(x, -88));
  return e.mantissa() * power_of_two(e.exponent);
}

Val coarse_exp_of_non_positive(const Val& given) {
  using namespace f32;
  const Val x = max(given, -88);
  const Val shifter = x.like(0x1.8p23 + exponent_bias);
  const Val shifted = fma(x, x.like(std::numbers::log2e), shifter);
  const Val fraction = fma(x, x.like(std::numbers::log2e), shifter - shifted);
  return polynomial(fraction, {1, 0.693369, 0.242218, 0.054593}) *
         reinterpret(reinterpret(shifted, DType::I32) << fraction_bits, DType::F32);
}

}  // namespace tenon
