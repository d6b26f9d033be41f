// One dimension of the space that a kernel runs over.
#pragma once

#include "tenon/support/size.h"

namespace tenon {

/// A dimension of one step has no loop axis: `index_over` gives it the index 0, which lets the
/// index arithmetic drop it. This class keeps that case out of the kernels.
class Loop {
 public:
  Loop() = default;
  explicit Loop(Size index) : index_(std::move(index)) {}

  /// For index arithmetic, and for a Scope to bind.
  const Size& index() const { return index_; }
  bool is_single() const { return index_ == 0; }
  Size count() const { return is_single() ? 1 : extent_of(index_); }
  /// How much `offset` grows in one step, if that is the same for all.
  std::optional<Size> stride_of(const Size& offset) const {
    return is_single() ? Size(0) : stride_along(offset, index_);
  }
  /// `size` at another position along this dimension.
  Size moved(const Size& size, const Size& position) const {
    return is_single() ? size : substitute_axis(size, index_, position);
  }

 private:
  Size index_;
};

}  // namespace tenon
