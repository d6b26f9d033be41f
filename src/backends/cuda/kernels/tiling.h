// How a product is cut into tiles, and a tile among the warps of a block.
//
// A tile's operands pass through shared memory a slice of the depth at a time, in a ring of stages.
// Where a tile is too small to give each warp its own results, the warps divide each slice instead,
// and their sums are added at the end. Where the tiles are too few for the GPU, the blocks of a
// cluster divide the depth in the same way.
#pragma once

#include "backends/cuda/cuda_target.h"
#include "codegen/kernel_builder.h"

namespace tenon {

struct Tiling {
  static constexpr int warp_columns = 32;

  /// What the choice depends on. Symbolic sizes are guessed.
  struct Problem {
    double groups;
    double rows;
    double columns;
    double depth;
    int operand_bytes;
    int sum_bytes;
    bool has_tensor_cores;
    /// The most sums that a thread has registers for.
    int most_sums;
    int most_blocks_deep;
  };
  /// The one that is predicted to finish first.
  static Tiling best_for(const Problem& problem, const CudaTarget& gpu);

  int rows = 0;
  int columns = 0;
  int slice_bytes = 0;  ///< of one row
  int stages = 0;
  int warps_down = 0;
  int warps_across = 0;
  int warps_deep = 0;
  int blocks_deep = 1;

  int warp_rows() const { return rows / warps_down; }
  int stage_bytes() const { return (rows + columns) * slice_bytes; }
  /// Where a chunk of a row lies in a stage. Each row has its chunks in another order, which puts
  /// the same chunk of any eight rows in different banks. Padding the rows would too, but
  /// `cp.async` is slower to rows that do not start on a line.
  Val offset_of(const Val& row, const Val& chunk) const {
    return row * slice_bytes + binary(ExprKind::Xor, chunk, row & 7) * chunk_bytes;
  }
  /// Of a row of sums in shared memory, in elements. The four rows that half a warp writes at once
  /// then lie in different banks.
  int sums_pitch() const { return columns + 8; }

  bool operator==(const Tiling&) const = default;
};

}  // namespace tenon
