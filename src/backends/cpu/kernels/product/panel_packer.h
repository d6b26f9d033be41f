// Packs a product's right operand inside its kernel, a slab at a time, from weights that are an
// input of the run. A step of its own would send them through memory twice more.
#pragma once

#include "backends/cpu/kernels/product/right_source.h"

namespace tenon {

class PanelPacker final : public RightSource {
 public:
  /// Whether the input of `pack` goes into pairs of bf16, or is f32 in memory with its rows or its
  /// columns contiguous.
  static bool can_pack(const Step& step, const Node& pack);
  PanelPacker(Step& step, const CpuTarget& cpu, const Product& product, const Node& pack,
              const TileShape& tile);

  Ptr slab(const PanelPart& part, const Ptr& scratch) const override;
  Ptr ahead(const PanelPart& part, const Ptr& slab) const override;
  Size row_distance() const override;
  int64_t memory_per_step() const override;

 private:
  bool is_transposed() const { return row_stride_ == 1; }
  Ptr address(const Scope& matrix, const Val& step, const Val& column) const;
  void copy_rows(const PanelPart& part, const Val& columns, const Ptr& slab) const;
  void transpose_squares(const PanelPart& part, const Val& columns, const Ptr& slab) const;

  TileShape tile_;
  int64_t group_;  // how many rows of the matrix make one step
  Shape extents_;
  Index axes_;  // its rows and its columns
  Expr load_;   // before any rounding
  Size row_stride_;
};

}  // namespace tenon
