// Computes a panel of a product's right operand from smaller weights, a few rows at a time, so that
// rows which share a byte or a scale load it once.
#pragma once

#include "backends/cpu/kernels/product.h"

namespace tenon {

class PanelDecoder {
 public:
  /// The number of rows that are decoded together, if the depth is a multiple of it.
  static constexpr int64_t usual_rows = 8;
  /// Gives one vector of a row.
  using Row = std::function<Val(int vector)>;

  /// `rows` divides the depth of `matrix`.
  PanelDecoder(Step& step, const Product& product, const Value& matrix, const TileShape& tile,
               int64_t rows);

  /// Calls `use` in order with `count` rows from `first`, and with their numbers from 0.
  void for_each_row(const Scope& scope, const Val& panel, const Val& first, const Val& count,
                    const std::function<void(const Val&, const Row&)>& use) const;

 private:
  TileShape tile_;
  Size columns_;
  // A column is split into a panel and a place in it, which shows a load from panels to be
  // contiguous.
  Size bundle_, panel_, place_;
  std::vector<Expr> rows_;  // of a bundle
};

}  // namespace tenon
