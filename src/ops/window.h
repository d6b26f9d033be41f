// The sliding window that convolution and pooling share. Tensors are channels last:
// [batch, spatial..., channels].
#pragma once

#include "tenon/ir/op.h"
#include "tenon/ops/term.h"

namespace tenon {

/// Each member has an entry for each spatial axis.
struct Window {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape padding;  ///< before the first element; whatever the window needs is added after the last
  Shape output;

  static Window of(const Node& node);
  static Definition declare(Definition definition);
  Attributes attributes() const;

  /// The input position that `tap` of the kernel reads for the output position `at`.
  Index source(const Index& at, const Index& tap) const;
  /// How many input positions one window reaches across.
  Size span(std::size_t axis) const;
  /// One past the last input position that is read.
  Size end(std::size_t axis) const;
  /// Whether `position` lies in an input of these spatial sizes, and not in its padding.
  Expr is_inside(const Index& position, const Shape& input) const;
  /// Checks the window against the node's input, and gives the result's shape.
  Shape infer(Inference& in, const Size& channels) const;
};

/// Writes out, with `fill`, all the padding that `window` reads around `x`, and leaves it none.
Term take_padding(Window& window, const Term& x, const Term& fill);

/// The spatial part of a channels-last shape or index.
inline Shape spatial(const Shape& shape) { return part(shape, 1, -1); }
inline Shape channels_last(const Size& batch, const Shape& spatial, const Size& channel) {
  return concatenated(concatenated({batch}, spatial), {channel});
}

}  // namespace tenon
