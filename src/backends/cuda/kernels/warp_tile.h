// The sums that one warp holds in registers.
//
// They lie among its threads as `mma.sync` has them. Types that the tensor cores do not take use
// the same arrangement with plain multiply-adds, so that all else in a product is the same for
// both.
#pragma once

#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/kernels/warp.h"

namespace tenon {

class WarpTile {
 public:
  /// `instruction` may be null. The operands are then staged in the type of the sums.
  WarpTile(GpuBuilder& b, const Tiling& tiling, const WarpProduct* instruction, DType sums);

  /// Adds this warp's part of the slice in `stage`: the tile's left rows, and then its right ones.
  void add_slice(const Ptr& stage) const;
  /// Moves the sums so far to a second set, so that later terms are added to small numbers.
  void set_aside();
  /// Makes room for `set_aside`, outside the loop that calls it.
  void prepare_to_set_aside();
  /// To [warps deep, rows, sums_pitch].
  void store_sums(const Ptr& to) const;

 private:
  /// `i` counts rows that are 8 apart, and `j` this thread's columns.
  const Var& sum(int i, int j) const { return sums_[i * columns_of_a_thread + j]; }
  /// Of this thread's column `j`, from its first.
  static int column_offset(int j) { return j / 2 * WarpProduct::columns + j % 2; }
  void multiply_on_tensor_cores(const Ptr& left, const Ptr& right, const Val& chunk) const;
  void multiply_chunk(const Ptr& left, const Ptr& right, const Val& chunk) const;

  static constexpr int columns_of_a_thread = Tiling::warp_columns / 4;

  GpuBuilder& b_;
  const Tiling& tiling_;
  const WarpProduct* instruction_;
  DType dtype_;
  int rows_of_a_thread_;
  Val lane_;
  Val first_row_;
  Val first_column_;
  Val part_;  // of the depth
  std::vector<Var> sums_;
  std::vector<Var> earlier_sums_;
};

}  // namespace tenon
