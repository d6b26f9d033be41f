// The weights of linear and cubic interpolation.
#pragma once

#include "ops/formulas.h"

namespace tenon {

struct Filter {
  bool is_cubic = false;
  /// The slope of Keys' cubic at a distance of 1.
  double slope = -0.75;

  /// The distance from which the weight is zero.
  int64_t reach() const { return is_cubic ? 2 : 1; }

  Term weight(const Term& offset) const {
    const Term d = min(call("Abs", offset), offset.scalar(Size(reach())));
    if (!is_cubic) return 1 - d;
    // Factored, so that each piece is exactly zero where it ends.
    return (d - 1) *
           where(less(d, d.scalar(1)), (d * (slope + 2) - 1) * d - 1, (d - 2) * (d - 2) * slope);
  }
};

/// A whole-numbered float as an index, moved to the nearest end if it is not below `extent`.
inline Term nearest_index(const Term& position, const Size& extent) {
  const Term index = cast(position, DType::I64);
  return clamp(index, index.scalar(0), index.scalar(extent - 1));
}

}  // namespace tenon
