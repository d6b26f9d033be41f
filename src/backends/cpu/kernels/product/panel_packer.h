// Packs a product's right operand inside its kernel, a slab at a time, from weights that are an
// input of the run. A step of its own would send them through memory twice more.
#pragma once

#include "backends/cpu/kernels/product/right_source.h"

namespace tenon {

class PanelPacker final : public RightSource {
 public:
  /// Whether `matrix` is in memory, with its rows or its columns contiguous.
  static bool can_pack(const Step& step, const Value& matrix);
  PanelPacker(const Step& step, const CpuTarget& cpu, const Product& product, const Value& matrix,
              const TileShape& tile);

  Ptr slab(const PanelPart& part, const Ptr& scratch) const override;
  Ptr ahead(const PanelPart& part, const Ptr& slab) const override;
  Size row_distance() const override;

 private:
  bool is_transposed() const { return column_stride_ != 1; }
  Ptr element(const Scope& scope, const Val& row, const Val& column) const;
  void copy_rows(const Ptr& source, const Val& columns, const Val& count, const Ptr& slab) const;
  void transpose_squares(const Ptr& source, const Val& columns, const Val& count,
                         const Ptr& slab) const;

  Ptr matrix_;
  TileShape tile_;
  Size start_;  // of the matrix that the scope binds
  Size rows_, columns_;
  Size row_stride_, column_stride_;
};

}  // namespace tenon
