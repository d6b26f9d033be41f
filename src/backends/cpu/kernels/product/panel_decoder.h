// Computes a panel of a product's right operand from smaller weights, a few rows at a time, so that
// rows which share a byte or a scale load it once.
#pragma once

#include "backends/cpu/kernels/product/right_source.h"

namespace tenon {

class PanelDecoder final : public RightSource {
 public:
  PanelDecoder(Step& step, const CpuTarget& cpu, const Product& product, const Value& matrix,
               const TileShape& tile);

  int64_t bundle() const override { return std::ssize(rows_); }
  bool gains_by_prefetching() const override { return false; }
  Ptr slab(const PanelPart& part, const Ptr& scratch) const override;
  Ptr ahead(const PanelPart& /*part*/, const Ptr& slab) const override { return slab; }
  int streams() const override { return 1; }
  void stream(const PanelPart& part, const Val& count, const RowUse& use) const override;

 private:
  TileShape tile_;
  Size columns_;
  // A column is split into a panel and a place in it, which shows a load from panels to be
  // contiguous.
  Size bundle_, panel_, place_;
  std::vector<Expr> rows_;  // of a bundle
};

}  // namespace tenon
