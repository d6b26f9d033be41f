// A product whose operands are staged through shared memory, a tile of results for each block.
#pragma once

#include "backends/cuda/kernels/tile_source.h"
#include "backends/cuda/kernels/warp_tile.h"

namespace tenon {

class TiledProduct {
 public:
  TiledProduct(Step& step, GpuBuilder& b, const RowProduct& product);

  Tiling tiling_for(int64_t rows) const;
  Size tiles(const Tiling& tiling) const { return product(grid(tiling)); }
  void emit(const Tiling& tiling) const;

 private:
  /// Where one tile lies.
  struct Tile {
    const Tiling& tiling;
    Scope scope;
    Val first_row;
    Val first_column;
    /// Which part of the depth the block sums, and which part of the rows it finishes.
    Val rank;
  };

  Shape grid(const Tiling& tiling) const;
  int operand_bytes() const;
  bool has_long_sums() const;
  void sum_slices(const Tile& tile, WarpTile& sums) const;
  /// Leaves the block's sums in shared memory, where `total_at` finds them.
  Ptr share_sums(const Tiling& tiling, const WarpTile& sums) const;
  Val total_at(const Tiling& tiling, const Ptr& place, int lanes) const;
  Val sum_of_warps(const Tiling& tiling, const Ptr& place, int lanes) const;
  void finish(const Tile& tile, const Ptr& sums) const;

  GpuBuilder& b_;
  const RowProduct& product_;
  const Node& anchor_;
  Index axes_;  // the group, the row and the column
  DType result_type_;
  DType sum_type_;
  const WarpProduct* instruction_;
  TileSource left_;
  TileSource right_;
  Step::Stores epilogue_;
};

}  // namespace tenon
