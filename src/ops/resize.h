// Resampling along any number of axes, with the coordinate mappings and filters that ONNX names.
//
// The standard gives sizes and coordinates in real numbers, but a scale arrives rounded to f32, and
// in exact arithmetic 100 at 0.7 would give 69. PyTorch and ONNX Runtime, on which models are
// trained and validated, give 70. So the formulas here round to f32 wherever ONNX Runtime's do.
#pragma once

#include "ops/formulas.h"

namespace tenon {

/// What happens to one axis. The scale is a fraction of f64 scalars, which keeps a coordinate of a
/// long axis exact where it should be whole.
struct Stretch {
  int64_t axis;
  Size from;
  Size to;
  Term numerator;
  Term denominator;
  /// The scale if it is known to be a whole number, or else 0 if it is known not to be 1.
  std::optional<int64_t> whole_scale;
  /// How many pixels the filter reads on each side.
  Size reach = 0;

  Term scale() const { return numerator / denominator; }
};

/// `region` is f64 [2, axes], the starts and the ends, for the mapping "tf_crop_and_resize".
/// `method` has the operator's attributes that do not go by axis.
Term resize(const Term& x, const std::vector<Stretch>& stretches, const std::optional<Term>& region,
            Attributes method);

/// `size` as an f64 scalar.
Term real(Builder& builder, const Size& size);
/// Whether f32 holds the centre of every pixel of an axis. A longer one is worked in f64.
Term is_short(const Term& length);
/// The f64 `x`, rounded to f32 if `condition` holds. After one operation on f32 operands, that is
/// the very result of f32 arithmetic.
Term rounded_if(const Term& condition, const Term& x);

}  // namespace tenon
