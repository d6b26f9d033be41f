#include "codegen/f64/trigonometry.h"

#include <array>
#include <cmath>
#include <numbers>

#include "codegen/f64/arithmetic.h"

namespace tenon::f64 {
namespace {

/// pi / 2 as a sum, to 160 bits.
constexpr std::array right_angle{0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                 -0x1.f1976b7ed8fbcp-110};

/// The binary digits of 2 / pi, as far as the largest double needs them. The point follows the
/// first word.
constexpr auto two_over_pi = std::to_array<std::uint64_t>(
    {0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
     0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
     0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
     0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
     0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab});

/// An integer modulo 2^192, least significant limb first. Each limb is 32 bits in a u64, so that
/// the product of two fits.
constexpr int limb_bits = 32;
constexpr int64_t limb_mask = (int64_t{1} << limb_bits) - 1;
constexpr int limb_count = 6;
using Limbs = std::array<Val, limb_count>;

/// An angle of `quadrant` right angles and a `rest` of at most half of one.
struct Reduced {
  Val quadrant;
  DoubleWord rest;
};

/// Cody and Waite's way, for an angle below 2^30.
Reduced reduce_by_subtracting(const Val& x) {
  const auto [n, quadrant] = nearest_whole(x, 2 * std::numbers::inv_pi);
  const Val exact_part = fma(n, n.like(-right_angle[0]), x);
  const DoubleWord next = exact_product(n, n.like(-right_angle[1]));
  return {quadrant,
          add(exactly(exact_part), {next.high, fma(n, n.like(-right_angle[2]), next.low)})};
}

/// The digits of 2 / pi from bit `first` of the table on. Selects stand in for a table in memory.
Limbs digits_from(const Val& first) {
  KernelBuilder& b = *first.builder;
  constexpr int words = limb_count / 2;
  const auto word = [&](int offset) {
    Val found = b.integer(0, DType::U64);
    for (int i = 0; i + words < std::ssize(two_over_pi); ++i) {
      const Val digits = b.integer(static_cast<int64_t>(two_over_pi[i + offset]), DType::U64);
      found = select(equal(first >> 6, i), digits, found);
    }
    return found;
  };
  const Val shift = convert(first & 63, DType::U64);
  Limbs limbs;
  Val upper = word(0);
  for (int i = 0; i < words; ++i) {
    const Val lower = word(i + 1);
    const Val digits = (upper << shift) | (lower >> (64 - shift));
    limbs[limb_count - 1 - 2 * i] = digits >> limb_bits;
    limbs[limb_count - 2 - 2 * i] = digits & limb_mask;
    upper = lower;
  }
  return limbs;
}

Limbs times(const Limbs& limbs, const Val& factor) {
  const std::array halves{factor & limb_mask, factor >> limb_bits};
  Limbs product;
  product.fill(factor.like(0));
  for (int half = 0; half < 2; ++half) {
    Val carry = factor.like(0);
    for (int i = half; i < limb_count; ++i) {
      const Val sum = limbs[i - half] * halves[half] + product[i] + carry;
      product[i] = sum & limb_mask;
      carry = sum >> limb_bits;
    }
  }
  return product;
}

/// Payne and Hanek's way, which finds x * 2 / pi modulo 4 in integers. Earlier digits of 2 / pi
/// would add multiples of 4. Later ones are too small to matter, since no double lies nearer than
/// 2^-61 to a multiple of pi / 2.
Reduced reduce_by_digits(const Val& x) {
  constexpr int quadrant_bits = 2;
  constexpr int top_fraction_bits = limb_bits - quadrant_bits;
  const auto [mantissa, exponent] = decompose(x);
  const Limbs turns = times(digits_from(exponent + (64 - fraction_bits - quadrant_bits)),
                            convert(mantissa * 0x1p52, DType::U64));

  const Val top = convert(turns.back(), DType::I64);
  const Val quadrant = (top + (1 << (top_fraction_bits - 1))) >> top_fraction_bits;
  double weight = std::ldexp(1.0, -top_fraction_bits);
  DoubleWord rest = exactly(convert(top - (quadrant << top_fraction_bits), DType::F64) * weight);
  for (int i = limb_count - 2; i > 0; --i) {
    weight = std::ldexp(weight, -limb_bits);
    rest = add(rest, exactly(convert(turns[i], DType::F64) * weight));
  }
  return {quadrant, multiply(rest, {x.like(right_angle[0]), x.like(right_angle[1])})};
}

/// Of an angle that is not negative.
Reduced reduce(const Val& x) {
  const Reduced usual = reduce_by_subtracting(x);
  const Var quadrant(usual.quadrant);
  const Var high(usual.rest.high);
  const Var low(usual.rest.low);
  const Val is_large = (0x1p30 <= x) & (x < INFINITY);
  // A lane at a time, since the code for a vector would be very long.
  x.builder->if_rarely(any_lane(is_large), [&] {
    x.builder->for_range(x.builder->integer(x.lanes), [&](const Val& i) {
      x.builder->if_else(0x1p30 <= lane(select(is_large, x, x.like(0)), i), [&] {
        const Reduced large = reduce_by_digits(lane(x, i));
        quadrant.set(with_lane(quadrant, i, large.quadrant));
        high.set(with_lane(high, i, large.rest.high));
        low.set(with_lane(low, i, large.rest.low));
      });
    });
  });
  return {quadrant, {high, low}};
}

Val sin_of_rest(const DoubleWord& r) {
  const Val z = -(r.high * r.high);
  const Val tail = series(z, 1, 8, [](int k) { return inverse_factorial(2 * k + 1); });
  return r.high + fma(r.high * z, tail, r.low * fma(z, z.like(0.5), z.like(1)));
}

Val cos_of_rest(const DoubleWord& r) {
  const Val z = -(r.high * r.high);
  const Val tail = series(z, 1, 8, [](int k) { return inverse_factorial(2 * k); });
  return 1 + fma(z, tail, -(r.high * r.low));
}

Val has_bit(const Val& number, int bit) { return !equal(number & bit, 0); }

Val sin_in_quadrant(const Val& quadrant, const DoubleWord& rest) {
  const Val sine = sin_of_rest(rest);
  const Val value = select(has_bit(quadrant, 1), cos_of_rest(rest), sine);
  return select(has_bit(quadrant, 2), -value, value);
}

/// `count` right angles and `rest`.
Val plus_right_angles(const Val& count, const Val& rest) {
  return fma(count, rest.like(right_angle[0]), fma(count, rest.like(right_angle[1]), rest));
}

/// The angle of the point (x, y) in the first quadrant. It is measured from the nearest axis or
/// diagonal, which keeps the series short.
Val angle_of(const Val& x, const Val& y) {
  constexpr double tan_of_sixteenth_turn = std::numbers::sqrt2 - 1;
  const Val is_flat = y <= x * tan_of_sixteenth_turn;
  const Val is_steep = x <= y * tan_of_sixteenth_turn;
  const auto pick = [&](const Val& flat, const Val& diagonal, const Val& steep) {
    return select(is_flat, flat, select(is_steep, steep, diagonal));
  };
  const Val rise = pick(y, y - x, -x);
  const Val t = rise / pick(x, y + x, y);
  const Val z = -(t * t);
  const Val rest = fma(t * z, series(z, 1, 20, inverse_odd), t);
  return plus_right_angles(pick(x.like(0), x.like(0.5), x.like(1)), rest);
}

/// The other leg of a right triangle with a hypotenuse of 1.
Val other_leg(const Val& x) { return sqrt(fma(-x, x, x.like(1))); }

}  // namespace

Val sin(const Val& x) {
  const auto [quadrant, rest] = reduce(abs(x));
  return times_sign_of(x, sin_in_quadrant(quadrant, rest));
}

Val cos(const Val& x) {
  const auto [quadrant, rest] = reduce(abs(x));
  return sin_in_quadrant(quadrant + 1, rest);
}

Val tan(const Val& x) {
  const auto [quadrant, rest] = reduce(abs(x));
  const Val sine = sin_in_quadrant(quadrant, rest);
  return times_sign_of(x, sine / sin_in_quadrant(quadrant + 1, rest));
}

Val asin(const Val& x) { return with_sign_of(x, angle_of(other_leg(x), abs(x))); }

Val acos(const Val& x) {
  const Val acute = angle_of(abs(x), other_leg(x));
  return select(x < 0, plus_right_angles(x.like(2), -acute), acute);
}

Val atan(const Val& x) { return with_sign_of(x, angle_of(x.like(1), abs(x))); }

}  // namespace tenon::f64
