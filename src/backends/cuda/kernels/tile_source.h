// Brings slices of one operand of a product into shared memory.
//
// Chunks that lie in memory as they are needed go by `cp.async`. Anything else, such as weights
// that must be decoded, is computed in registers and then stored.
#pragma once

#include "backends/cuda/kernels/product.h"
#include "backends/cuda/kernels/tiling.h"

namespace tenon {

class TileSource {
 public:
  /// Stores what was fetched into registers. Other work can hide the wait for it.
  using Finish = std::function<void()>;

  /// `group` and `row` are the axes that the operand is read at.
  TileSource(Step& step, GpuBuilder& b, const RowProduct& product,
             const RowProduct::Operand& operand, const Size& group, const Size& row, DType staged);

  /// Starts to fill `to` with slice `slice` of the `rows` rows from `first_row`, if there is such a
  /// slice. Rows past the end repeat the last, and zeros follow the end of the depth.
  Finish start(const Scope& tile, const Tiling& tiling, const Val& first_row, int rows,
               const Val& slice, const Ptr& to) const;

 private:
  /// One thread's part of a slice.
  struct Chunk {
    Scope scope;
    Val is_inside;
  };
  Chunk chunk_at(const Scope& tile, const Val& row, const Val& chunk) const;
  bool can_copy(const Scope& scope) const;

  GpuBuilder& b_;
  DType staged_;
  int lanes_;  // in a chunk
  Size row_;
  Size depth_;
  /// Where runs are whole chunks, the run and the position in it. Otherwise 0, and the position in
  /// the whole depth.
  Size run_;
  Size position_;
  bool has_whole_chunks_;
  Expr element_ = 0;
  bool is_contiguous_along_rows_ = false;
};

}  // namespace tenon
