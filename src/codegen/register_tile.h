// The block of sums that every tuned product keeps in registers.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon {

class RegisterTile {
 public:
  /// Starts at zero.
  RegisterTile(KernelBuilder& builder, TileShape shape, DType dtype);

  const TileShape& shape() const { return shape_; }
  const Var& at(int row, int vector) const { return sums_[row * shape_.vectors + vector]; }

  /// One step along the depth: adds the outer product of a column and a row.
  void accumulate(const std::function<Val(int row)>& left,
                  const std::function<Val(int vector)>& right) const;
  void accumulate(const std::function<Val(int row)>& left, const Ptr& right) const;

  void load_from(const Ptr& memory, const Val& row_stride) const;
  void store_to(const Ptr& memory, const Val& row_stride) const;

 private:
  TileShape shape_;
  std::vector<Var> sums_;
};

/// Calls `emit` with a number of rows or vectors that is a constant, under the branch that picks
/// it. `rows` is `tallest`, or what is left of `total` after whole tiles.
void dispatch_count(const Val& rows, const Size& total, int tallest,
                    const std::function<void(int)>& emit);

/// `for_range` with the body written out `factor` times.
void for_range_unrolled(const Val& count, int factor, const std::function<void(Val)>& body);

}  // namespace tenon
