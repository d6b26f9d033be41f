#include "backends/cpu/kernels/panel_decoder.h"

namespace tenon {

PanelDecoder::PanelDecoder(Step& step, const Product& product, const Value& matrix,
                           const TileShape& tile, int64_t rows)
    : tile_(tile), columns_(count_of(product.column)) {
  const Index axes = step.new_axes(
      {floor_div(matrix.shape().end()[-2], rows), ceil_div(columns_, tile.width()), tile.width()});
  bundle_ = axes[0];
  panel_ = axes[1];
  place_ = axes[2];
  const auto split = [&](const Size& size) {
    return product.column == 0
               ? size
               : substitute_axis(size, product.column, panel_ * tile.width() + place_);
  };
  for (int64_t row = 0; row < rows; ++row) {
    const Index index = concatenated(product.right_batch, {bundle_ * rows + row, product.column});
    rows_.push_back(map_sizes(step.read(matrix, index), split));
  }
}

void PanelDecoder::for_each_row(const Scope& scope, const Val& panel, const Val& first,
                                const Val& count,
                                const std::function<void(const Val&, const Row&)>& use) const {
  KernelBuilder& b = *panel.builder;
  const int64_t rows = std::ssize(rows_);
  const Val first_bundle = quotient(first, b.integer(rows));
  const auto sweep = [&](const std::vector<Mask>& inside) {
    b.for_range(quotient(count, b.integer(rows)), [&](const Val& i) {
      Scope bundle = scope.with(panel_, panel);
      bundle.bind(bundle_, first_bundle + i);
      for (int64_t row = 0; row < rows; ++row) {
        bundle.hoist(rows_[row]);
        use(i * rows + row, [&](int vector) {
          const Val place = b.integer(int64_t{vector} * tile_.lanes);
          return splat(bundle.with_lanes(place_, place, tile_.lanes, inside[vector])(rows_[row]),
                       tile_.lanes);
        });
      }
    });
  };
  std::vector<Mask> inside(tile_.vectors);
  if (floor_mod(columns_, tile_.width()) == 0) return sweep(inside);

  // A masked load of bytes is slow, so only the last panel has them.
  const Val columns_left = b.size(columns_) - panel * tile_.width();
  const auto sweep_last = [&] {
    for (int i = 0; i < tile_.vectors; ++i)
      inside[i] = first_lanes(columns_left - int64_t{i} * tile_.lanes, tile_.lanes);
    sweep(inside);
  };
  b.if_else(tile_.width() <= columns_left, [&] { sweep(inside); }, sweep_last);
}

}  // namespace tenon
