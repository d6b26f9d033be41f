// Loop nests that read a small window around each pixel, as pooling and depthwise convolution do.
// Computing a block of neighbouring pixels at once lets them share their loads, and a block that
// lies clear of the padding tests for it once.
#pragma once

#include "codegen/step.h"

namespace tenon {

class Stencil {
 public:
  /// `outer` are the nest's outer axes, and `inner` runs across the lanes.
  Stencil(Step::Store store, const Index& outer, Size inner);

  /// How many steps along each outer axis make a block. All 1 if the nest is no stencil.
  const Ints& block() const { return block_; }
  bool has_blocks() const { return product(shape_of(block_)) != 1; }
  /// Emits a whole block. `corner` binds the outer axes to its first pixel.
  void emit(const Scope& corner) const;

 private:
  /// Sizes that are not negative exactly when no load of the block is in the padding.
  std::vector<Size> margins() const;
  void emit_pixels(const Scope& corner) const;

  Step::Store store_;
  Index outer_;
  Size inner_;
  Index taps_;
  std::vector<Expr> bounds_;  // the comparisons that guard its loads
  Ints block_;
};

}  // namespace tenon
