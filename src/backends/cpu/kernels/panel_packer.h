// Packs a product's right operand inside its kernel, a slab at a time, from weights that are an
// input of the run. A step of its own would send them through memory twice more.
#pragma once

#include "backends/cpu/kernels/product.h"

namespace tenon {

class PanelPacker {
 public:
  /// Nothing unless `matrix` is in memory, with its rows or its columns contiguous.
  static std::optional<PanelPacker> of(const Step& step, const Product& product,
                                       const Value& matrix, const TileShape& tile);

  /// Writes `count` rows of a panel from `first`, and up to a vector's lanes of rubbish after them.
  void pack(const Scope& scope, const Val& panel, const Val& first, const Val& count,
            const Ptr& slab) const;

  /// The memory to prefetch while that slab is in use.
  Ptr ahead(const Scope& scope, const Val& panel, const Val& first, const Val& count) const;
  /// The bytes from one row of that memory to the next, or 0 if it is all in one piece.
  Size row_distance() const;

 private:
  PanelPacker(const Step& step, const Product& product, const Value& matrix, const TileShape& tile);

  bool is_transposed() const { return column_stride_ != 1; }
  Ptr element(const Scope& scope, const Val& row, const Val& column) const;
  void copy_rows(const Ptr& source, const Val& columns, const Val& count, const Ptr& slab) const;
  void transpose_squares(const Ptr& source, const Val& columns, const Val& count,
                         const Ptr& slab) const;

  Ptr matrix_;
  TileShape tile_;
  Size start_;  // of the group's matrix
  Size rows_, columns_;
  Size row_stride_, column_stride_;
};

}  // namespace tenon
