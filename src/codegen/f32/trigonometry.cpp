#include <numbers>

#include "codegen/f32/functions.h"

namespace tenon::f32 {
namespace {

/// pi / 2 as a sum, to 72 bits.
constexpr double right_angle = 0x1.921fb6p+0;
constexpr double right_angle_low = -0x1.777a5cp-25;
constexpr double right_angle_lowest = -0x1.ee59dap-50;
/// Up to here those bits are enough, and the nearest quadrant is missed by under 2%.
constexpr double largest_angle = 0x1p19;

/// Of what is left of an angle after whole quadrants.
struct Reduced {
  Val quadrant;
  Val sine;
  Val cosine;

  Val sine_after(int more_quadrants) const {
    const Val whole = quadrant + more_quadrants;
    return times_sign_of(reinterpret(whole << 30, DType::F32),
                         select(equal(whole & 1, 0), sine, cosine));
  }
};

Reduced reduce(const Val& x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
  const Val shifter = x.like(0x1.8p23);
  const Val shifted = fma(x, x.like(2 * std::numbers::inv_pi), shifter);
  const Val n = shifted - shifter;
  Val r = x;
  for (const double part : {right_angle, right_angle_low, right_angle_lowest})
    r = fma(n, x.like(-part), r);
  const Val z = r * r;
  return {reinterpret(shifted, DType::I32),
          fma(r * z, polynomial(z, {-0.166666523, 0.00833201184, -0.000194948244}), r),
          fma(z, polynomial(z, {-0.499999996, 0.0416666136, -0.00138864578, 2.43619249e-05}),
              x.like(1))};
}

Val from_right_angles(double count, const Val& angle) {
  return (count * right_angle_low - angle) + count * right_angle;
}

/// asin |x| for |x| up to 1/2, and beyond that half of acos |x|.
Val small_arcsine(const Val& x, const Val& is_large) {
  const Val z = select(is_large, fma(abs(x), x.like(-0.5), x.like(0.5)), x * x);
  const Val s = select(is_large, sqrt(z), abs(x));
  return fma(s * z,
             polynomial(z, {0.166667539, 0.0749524173, 0.045477104, 0.0241475755, 0.042218612}), s);
}

}  // namespace

Usual sin(const Val& x) {
  return {times_sign_of(x, reduce(abs(x)).sine_after(0)), largest_angle < abs(x)};
}

Usual cos(const Val& x) { return {reduce(abs(x)).sine_after(1), largest_angle < abs(x)}; }

Usual tan(const Val& x) {
  const Reduced angle = reduce(abs(x));
  const Val sine = angle.sine_after(0);
  return {times_sign_of(x, sine / angle.sine_after(1)), largest_angle < abs(x)};
}

Val asin(const Val& x) {
  const Val is_large = 0.5 < abs(x);
  const Val angle = small_arcsine(x, is_large);
  return times_sign_of(x, select(is_large, from_right_angles(1, 2 * angle), angle));
}

Val acos(const Val& x) {
  const Val is_large = 0.5 < abs(x);
  const Val angle = small_arcsine(x, is_large);
  const Val near_an_end = select(x < 0, from_right_angles(2, 2 * angle), 2 * angle);
  return select(is_large, near_an_end, from_right_angles(1, times_sign_of(x, angle)));
}

Val atan(const Val& x) {
  const Val is_steep = 1 < abs(x);
  const Val t = select(is_steep, 1 / abs(x), abs(x));
  const Val angle =
      fma(t * (t * t),
          polynomial(t * t, {-0.33333167, 0.199941368, -0.14214206, 0.106789271, -0.0758054898,
                             0.0435531837, -0.0165809591, 0.00297453278}),
          t);
  return times_sign_of(x, select(is_steep, from_right_angles(1, angle), angle));
}

}  // namespace tenon::f32
