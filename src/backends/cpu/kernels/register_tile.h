// The block of sums that every tuned product keeps in registers.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "codegen/kernel_builder.h"

namespace tenon {

class RegisterTile {
 public:
  /// Starts at zero.
  RegisterTile(KernelBuilder& builder, TileShape shape, MatrixInstruction instruction);
  RegisterTile(KernelBuilder& builder, TileShape shape, DType sums)
      : RegisterTile(builder, shape, MatrixInstruction::multiply_add(sums)) {}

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
  MatrixInstruction instruction_;
  std::vector<Var> sums_;
};

/// Brings the next slab of weights into L2 while the tiles of a run work on this one. Each tile
/// fetches an equal share, a little at each step along the depth.
class SlabPrefetch {
 public:
  /// The run has `tiles` tiles, and most runs have `usual_tiles`. Unless `row_distance` is 0,
  /// the rows lie that many bytes apart, and a tile's share is a part of each.
  SlabPrefetch(int64_t row_bytes, const Val& tiles, int64_t usual_tiles,
               const Size& row_distance = 0);

  /// Where the share of tile `number` starts, for a slab of `steps` rows that starts at `next`.
  Ptr share(const Ptr& next, const Val& number, const Val& steps) const;
  void step(const Ptr& share, const Val& k) const;

 private:
  int64_t row_bytes_;
  Size row_distance_;
  int64_t touches_;  // in each step, so that no cache line is skipped
  Val stride_;       // bytes between two of them
};

/// Calls `emit` with a number of rows or vectors that is a constant, under the branch that picks
/// it. `rows` is `tallest`, or what is left of `total` after whole tiles.
void dispatch_count(const Val& rows, const Size& total, int tallest,
                    const std::function<void(int)>& emit);

/// `for_range` with the body written out `factor` times.
void for_range_unrolled(const Val& count, int factor, const std::function<void(Val)>& body);

}  // namespace tenon
