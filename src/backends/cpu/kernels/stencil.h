// Loop nests that read a small window around each pixel, as pooling and depthwise convolution do.
// Computing a block of neighbouring pixels at once lets them share their loads, and most of those
// need no test for the padding.
#pragma once

#include "codegen/step.h"

namespace tenon {

class Stencil {
 public:
  /// `outer` are the nest's outer axes, and `inner` runs across the lanes.
  Stencil(Step::Store store, const Index& outer, Size inner, const Machine& machine);

  /// How many steps along each outer axis make a block. All 1 if the nest is no stencil.
  const Ints& block() const { return block_; }
  bool has_blocks() const { return product(shape_of(block_)) != 1; }
  /// Emits a line of blocks. `line` binds all outer axes but the last to its first pixel.
  void emit_line(const Scope& line) const;

 private:
  /// One tap of one pixel of a block.
  struct Term {
    int64_t pixel;
    Index tap;
  };

  std::vector<Term> terms_in_order() const;
  /// A size that is not negative exactly when `bound` holds for one tap of one pixel of a block.
  Size margin_of(const Expr& bound, const Index& pixel, const Index& tap) const;
  /// Usually a block meets the padding only at the ends of its lines.
  bool usually_holds(const Size& margin) const;
  Val is_usual(const Scope& corner) const;
  Val is_whole(const Scope& corner) const;
  void for_each_vector(const Scope& pixel, const std::function<void(Scope&)>& body) const;
  void emit_pixels(Scope& lanes, bool is_usual) const;
  /// What is left over at an edge goes a pixel at a time.
  void emit_singly(const Scope& corner, std::size_t level) const;

  Step::Store store_;
  Index outer_;
  Size inner_;
  Expr reduction_;
  Index looped_taps_;  // the outer ones of a large window
  Index taps_;         // those that are written out
  double taps_in_a_pixel_ = 1;
  std::vector<Expr> bounds_;  // the comparisons that guard its loads
  Ints block_;
};

}  // namespace tenon
