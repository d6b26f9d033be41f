// A padded batch is a grid of texts by positions. Reshapes and transposes move that grid around in
// a value, and may merge it with other axes, as in [batch * heads, length, size].
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

/// One of the sizes whose product is an axis.
struct Factor {
  int64_t axis;  ///< from the back, so that broadcasting does not change it
  Size inner;    ///< the product of those that run faster

  bool operator==(const Factor&) const = default;
};

/// Where the grid lies in one value. A batch that is fixed at one text has no factor for it.
struct GridPlace {
  std::optional<Factor> text;
  Factor position;

  /// Whether the positions are all of this axis.
  bool has_positions_along(int64_t axis, const Shape& shape, const Size& length) const {
    return position.axis == axis && shape.end()[axis] == length;
  }
  bool operator==(const GridPlace&) const = default;
};

/// Nothing unless the division leaves no rest.
std::optional<Size> exact_quotient(const Size& a, const Size& b);

struct PaddedGrid {
  Size texts;
  Size length;

  /// In a value [texts, length, ...] or [texts * length, ...].
  std::optional<GridPlace> at_the_front_of(const Shape& shape) const;
  std::optional<GridPlace> reshaped(const GridPlace& place, const Shape& from,
                                    const Shape& to) const;
  /// The shape for one text of `count` positions.
  Shape packed_shape(const GridPlace& place, Shape shape, const Size& count) const;
  /// `x` with the whole grid, where it only broadcasts along some of it. `shape` has it whole.
  Term spread(const GridPlace& place, const Term& x, const Shape& shape) const;

  /// As [outer, between, texts * length, inner], or with `between` after the grid if the value has
  /// the positions outside the texts. `cell_axis` says which.
  Term by_cell(const GridPlace& place, const Term& x) const;
  /// The inverse, and the shape that `by_cell` gives.
  Term from_cells(const GridPlace& place, const Term& cells, const Shape& shape) const;
  Shape cell_shape(const GridPlace& place, const Shape& shape) const;
  static int64_t cell_axis(const GridPlace& place);

 private:
  /// Five sizes, of which the second and fourth are the grid's.
  Shape split(const GridPlace& place, const Shape& shape) const;
};

}  // namespace tenon
