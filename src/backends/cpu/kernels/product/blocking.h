// How a product is cut up to suit the registers and the caches. It emits no code.
//
// The loops, from the outside in:
//
//   matrix
//     block of rows      its part of the left operand stays in cache for all panels
//       panel            a tile's width of columns
//         slab of depth  this part of the panel stays in L2, while the next is prefetched
//           tile         sums in registers, parked in scratch between slabs, then the epilogue
//
// The kernel's tiles are numbered in that order, so a thread's range is a few long runs. Each sum
// takes its terms in one order, however the work is blocked or shared.
#pragma once

#include "backends/cpu/kernels/long_sum.h"
#include "backends/cpu/kernels/product/right_source.h"

namespace tenon {

struct Blocking {
  Blocking(const Product& product, const CpuTarget& cpu, const MatrixInstruction& instruction,
           const TileShape& tile, const RightSources& rights);

  MatrixInstruction instruction;
  TileShape tile;
  int64_t l1_bytes;
  LongSum long_sum;
  Size row_tiles;
  Size panels;
  int64_t most_tiles;  ///< in a block
  Size block_tiles;    ///< in each block but the last
  Size slab;           ///< in slices
  Size slabs;
  /// How many tiles have sums under way at once.
  int64_t open_tiles;
  bool prefetches_left;
  bool prefetches_right;

  int64_t tile_elements() const { return tile.rows * tile.width(); }
  /// How many tiles most runs have, which is what prefetching is sized for.
  int64_t usual_tiles() const;
};

}  // namespace tenon
