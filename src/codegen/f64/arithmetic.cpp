#include "codegen/f64/arithmetic.h"

#include <cfloat>

namespace tenon::f64 {
namespace {

constexpr int exponent_bias = 1023;

Val bits_of(const Val& x) {
  return reinterpret(x, x.dtype == DType::F64 ? DType::I64 : DType::I32);
}

/// `exact_sum` in half the operations, where `large` is known to be the larger.
DoubleWord ordered_sum(const Val& large, const Val& small) {
  const Val high = large + small;
  return {high, small - (high - large)};
}

}  // namespace

Val times_sign_of(const Val& sign, const Val& value) {
  return select(bits_of(sign) < 0, -value, value);
}

Val with_sign_of(const Val& sign, const Val& magnitude) {
  return times_sign_of(sign, abs(magnitude));
}

Decomposed decompose(const Val& x) {
  const Val is_denormal = x < DBL_MIN;
  const Val bits = bits_of(select(is_denormal, x * 0x1p52, x));
  const Val exponent = (bits >> fraction_bits) - exponent_bias;
  return {reinterpret(bits - (exponent << fraction_bits), DType::F64),
          select(is_denormal, exponent - fraction_bits, exponent)};
}

Val power_of_two(const Val& exponent) {
  return reinterpret((exponent + exponent_bias) << fraction_bits, DType::F64);
}

Val times_power_of_two(const Val& x, const Val& exponent) {
  const Val half = exponent >> 1;
  return x * power_of_two(half) * power_of_two(exponent - half);
}

WholeNumber nearest_whole(const Val& x, double factor) {
  // Adding 1.5 * 2^52 rounds to an integer, and leaves that integer in the low bits.
  const Val shifter = x.like(0x1.8p52);
  const Val shifted = fma(x, x.like(factor), shifter);
  return {shifted - shifter, bits_of(shifted) - bits_of(shifter)};
}

Val series(const Val& x, int first, int last, double (*coefficient)(int k)) {
  Val sum = x.like(coefficient(last));
  for (int k = last - 1; k >= first; --k) sum = fma(sum, x, x.like(coefficient(k)));
  return sum;
}

DoubleWord exact_sum(const Val& a, const Val& b) {
  const Val high = a + b;
  const Val from_b = high - a;
  const Val lost_of_a = a - (high - from_b);
  return {high, lost_of_a + (b - from_b)};
}

DoubleWord exact_product(const Val& a, const Val& b) {
  const Val high = a * b;
  return {high, fma(a, b, -high)};
}

DoubleWord add(const DoubleWord& a, const DoubleWord& b) {
  const DoubleWord sum = exact_sum(a.high, b.high);
  return ordered_sum(sum.high, sum.low + (a.low + b.low));
}

DoubleWord multiply(const DoubleWord& a, const DoubleWord& b) {
  const DoubleWord product = exact_product(a.high, b.high);
  return ordered_sum(product.high, fma(a.high, b.low, fma(a.low, b.high, product.low)));
}

DoubleWord divide(const Val& a, const DoubleWord& b) {
  const Val high = a / b.high;
  return {high, fma(-high, b.low, fma(-high, b.high, a)) / b.high};
}

}  // namespace tenon::f64
