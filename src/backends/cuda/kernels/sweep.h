// Numbers the elements under some axes, so that threads can share them out by counting.
#pragma once

#include "codegen/scope.h"

namespace tenon {

/// The coordinates of row-major position `position` in `extents`.
std::vector<Val> coordinates_of(const Val& position, const Shape& extents);

/// The most lanes, up to `wanted`, that are sure to divide the extent of `axis`.
int lanes_dividing(const Size& axis, int wanted);

class Sweep {
 public:
  /// Of one position.
  Sweep() = default;
  /// The last axis goes `lanes` at a time, which must divide it.
  Sweep(Index axes, int lanes);

  /// Makes neighbouring positions cover a patch of `across` and the last axis, and not a line of
  /// the last. A warp then uses whole sectors of operands that are contiguous along either.
  void go_in_patches(const Size& across);

  const Index& axes() const { return axes_; }
  int lanes() const { return lanes_; }
  Size count() const { return product(digits()); }
  /// False past the count, and in the part of a patch that overhangs.
  Val is_inside(const Val& position) const;
  /// `outer` with the axes bound. A position that is not inside gives one that is.
  Scope at(const Scope& outer, const Val& position) const;

 private:
  /// For each axis, how many steps it has.
  Shape steps() const;
  /// The same, with two more for the place in a patch.
  Shape digits() const;
  std::vector<Val> steps_at(const Val& position) const;

  Index axes_;
  int lanes_ = 1;
  std::optional<std::size_t> across_;
  int64_t patch_height_ = 1;
  int64_t patch_width_ = 1;
};

}  // namespace tenon
