// Brings slices of one operand of a product into shared memory.
//
// Chunks that lie in memory as they are needed go by `cp.async`. Those that must only be converted
// wait in registers while the warp multiplies. Anything else, such as weights that must be decoded,
// is computed a chunk at a time.
#pragma once

#include "backends/cuda/kernels/product.h"
#include "backends/cuda/kernels/tiling.h"

namespace tenon {

class TileSource {
 public:
  /// Stores what was fetched into registers. Other work can hide the wait for it.
  using Finish = std::function<void()>;

  /// Part `number` of the depth of some rows, and where in shared memory it goes.
  struct Slice {
    const Scope& tile;
    const Tiling& tiling;
    Val first_row;
    int rows;
    Val number;
    Ptr to;

    int chunks_in_a_row() const { return tiling.slice_bytes / chunk_bytes; }
    int chunks() const { return rows * chunks_in_a_row(); }
  };

  /// `group` and `row` are the axes that the operand is read at.
  TileSource(Step& step, GpuBuilder& b, const RowProduct& product,
             const RowProduct::Operand& operand, const Size& group, const Size& row, DType staged);

  /// Rows past the end repeat the last, and zeros follow the end of the depth.
  Finish start(const Slice& slice, const Val& is_wanted) const;

 private:
  struct Chunk {
    Scope scope;
    Val is_inside;
  };

  /// The row and the chunk of it that this thread takes when the block is at chunk `first`.
  std::pair<Val, Val> own_position(const Slice& slice, const Val& first) const;
  Ptr place_of(const Slice& slice, const Val& first) const;
  Chunk chunk_at(const Slice& slice, const Val& first) const;
  void copy(const Slice& slice) const;
  Finish fetch(const Slice& slice, const Val& takes_part) const;
  void compute(const Slice& slice) const;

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
