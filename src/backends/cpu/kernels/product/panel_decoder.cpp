#include "backends/cpu/kernels/product/panel_decoder.h"

namespace tenon {

// A slab is written and read back at once, so it is made to fit L1.
PanelDecoder::PanelDecoder(Step& step, const CpuTarget& cpu, const Product& product,
                           const Value& matrix, const TileShape& tile)
    : RightSource(matrix.dtype(), cpu.l1_bytes / 2), tile_(tile), columns_(product.column.count()) {
  constexpr int64_t usual_rows = 8;
  const bool has_bundles =
      product.depth.size() == 1 && floor_mod(product.slices(), usual_rows) == 0;
  const int64_t rows = has_bundles ? usual_rows : 1;
  const Index axes = step.new_axes(
      {floor_div(matrix.shape().end()[-2], rows), ceil_div(columns_, tile.width()), tile.width()});
  bundle_ = axes[0];
  panel_ = axes[1];
  place_ = axes[2];
  const auto split = [&](const Size& size) {
    return product.column.moved(size, panel_ * tile.width() + place_);
  };
  for (int64_t row = 0; row < rows; ++row) {
    const Index index =
        concatenated(product.right_batch, {bundle_ * rows + row, product.column.index()});
    rows_.push_back(map_sizes(step.read(matrix, index), split));
  }
}

Ptr PanelDecoder::slab(const PanelPart& part, const Ptr& scratch) const {
  stream(part, part.panel.like(1), [&](const Val& k, const Row& row) {
    for (int i = 0; i < tile_.vectors; ++i)
      store(scratch + (k * tile_.width() + int64_t{i} * tile_.lanes), row(i));
  });
  return scratch;
}

void PanelDecoder::stream(const PanelPart& part, const Val& /*count*/, const RowUse& use) const {
  KernelBuilder& b = part.scope.builder();
  const int64_t rows = std::ssize(rows_);
  const Val first_bundle = quotient(part.first, b.integer(rows));
  const auto sweep = [&](const std::vector<Mask>& inside) {
    b.for_range(quotient(part.steps, b.integer(rows)), [&](const Val& i) {
      Scope bundle = part.scope.with(panel_, part.panel);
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
  const Val columns_left = b.size(columns_) - part.panel * tile_.width();
  const auto sweep_last = [&] {
    for (int i = 0; i < tile_.vectors; ++i)
      inside[i] = first_lanes(columns_left - int64_t{i} * tile_.lanes, tile_.lanes);
    sweep(inside);
  };
  b.if_else(tile_.width() <= columns_left, [&] { sweep(inside); }, sweep_last);
}

}  // namespace tenon
