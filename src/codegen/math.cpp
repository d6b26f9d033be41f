#include "codegen/math.h"

#include <cfloat>
#include <cmath>
#include <numbers>

namespace tenon {
namespace {

// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
constexpr double ln2_high = 355.0 / 512;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;
constexpr int fraction_bits = 23;
constexpr int exponent_bias = 127;

/// Coefficients from the constant term up.
Val polynomial(const Val& x, std::initializer_list<double> coefficients) {
  const auto* coefficient = std::prev(coefficients.end());
  Val sum = x.like(*coefficient);
  while (coefficient != coefficients.begin()) sum = fma(sum, x, x.like(*--coefficient));
  return sum;
}

Val clamp(const Val& x, double low, double high) { return min(max(x, low), high); }
Val power_of_two(const Val& exponent) {
  return reinterpret((exponent + exponent_bias) << fraction_bits, DType::F32);
}

/// exp(x) = mantissa * 2^exponent.
struct Exponential {
  Val mantissa;
  Val exponent;
};

Exponential split_exponential(const Val& x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
  const Val shifter = x.like(0x1.8p23);
  const Val shifted = fma(x, x.like(std::numbers::log2e), shifter);
  const Val n = shifted - shifter;
  const Val r = fma(n, x.like(-ln2_low), fma(n, x.like(-ln2_high), x));
  return {
      polynomial(r, {1, 1, 0.499999937, 0.166665214, 0.0416683404, 0.00836864494, 0.00138168624}),
      reinterpret(shifted, DType::I32) - reinterpret(shifter, DType::I32)};
}

// Scaling in two halves reaches both the denormals and infinity.
Val exp(const Val& x) {
  const auto [mantissa, exponent] = split_exponential(clamp(x, -104, 89));
  const Val half = exponent >> 1;
  return mantissa * power_of_two(half) * power_of_two(exponent - half);
}

// With x = m * 2^e and m near 1, log m = 2 atanh(s) for s = (m - 1) / (m + 1).
Val log(const Val& x) {
  const Val is_denormal = x < FLT_MIN;
  const Val bits = reinterpret(select(is_denormal, x * 0x1p23, x), DType::I32);
  const Val exponent =
      (bits - reinterpret(x.like(std::numbers::sqrt2 / 2), DType::I32)) >> fraction_bits;
  const Val m = reinterpret(bits - (exponent << fraction_bits), DType::F32);
  const Val e =
      convert(exponent, DType::F32) - select(is_denormal, x.like(fraction_bits), x.like(0));
  const Val s = (m - 1) / (m + 1);
  const Val tail = s * (s * s) * polynomial(s * s, {0.666667742, 0.399777495, 0.298671026});
  const Val result = fma(e, x.like(ln2_high), fma(s, x.like(2), fma(e, x.like(ln2_low), tail)));
  const Val special = select(x < 0, x.like(NAN), select(equal(x, 0), x.like(-INFINITY), x));
  return select((0 < x) & (x < INFINITY), result, special);
}

/// x * P(x^2) / Q(x^2), which is exactly ±1 from `limit` on.
Val saturating_odd(const Val& x, double limit, std::initializer_list<double> numerator,
                   std::initializer_list<double> denominator) {
  const Val square = min(x * x, limit * limit);
  const Val top = polynomial(square, numerator);
  return clamp(x * (top / polynomial(square, denominator)), -1, 1);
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

Val exp_of_non_positive(const Val& x) {
  // Below this the exponent is -127, whose power of two has the bits of zero.
  const auto [mantissa, exponent] = split_exponential(max(x, -88));
  return mantissa * power_of_two(exponent);
}

Val coarse_exp_of_non_positive(const Val& given) {
  const Val x = max(given, -88);
  const Val shifter = x.like(0x1.8p23 + exponent_bias);
  const Val shifted = fma(x, x.like(std::numbers::log2e), shifter);
  const Val fraction = fma(x, x.like(std::numbers::log2e), shifter - shifted);
  return polynomial(fraction, {1, 0.693369, 0.242218, 0.054593}) *
         reinterpret(reinterpret(shifted, DType::I32) << fraction_bits, DType::F32);
}

Val emit_function(MathFunction function, const Val& x, const std::optional<Val>& y) {
  if (function <= MathFunction::Round) return native_function(function, x);
  if (x.dtype == DType::F32) {
    switch (function) {
      case MathFunction::Exp: return exp(x);
      case MathFunction::Log: return log(x);
      case MathFunction::Tanh: return tanh(x);
      case MathFunction::Erf: return erf(x);
      case MathFunction::Sigmoid: return sigmoid(x);
      default: break;
    }
  }
  return call_per_lane(function, x, y.value_or(x.like(0)));
}

}  // namespace tenon
