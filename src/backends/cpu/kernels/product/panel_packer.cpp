#include "backends/cpu/kernels/product/panel_packer.h"

namespace tenon {

bool PanelPacker::can_pack(const Step& step, const Value& matrix) {
  if (!step.is_in_memory(&matrix) || matrix.dtype() != DType::F32) return false;
  const std::vector<Size>& strides = step.layout(&matrix).strides;
  return strides.end()[-2] == 1 || strides.back() == 1;
}

PanelPacker::PanelPacker(const Step& step, const CpuTarget& cpu, const Product& product,
                         const Value& matrix, const TileShape& tile)
    : RightSource(matrix.dtype(), cpu.l2_bytes / 4),
      matrix_(step.pointer(&matrix)),
      tile_(tile),
      start_(step.layout(&matrix).address(concatenated(product.right_batch, {0, 0}))),
      rows_(matrix.shape().end()[-2]),
      columns_(matrix.shape().back()),
      row_stride_(step.layout(&matrix).strides.end()[-2]),
      column_stride_(step.layout(&matrix).strides.back()) {}

Ptr PanelPacker::element(const Scope& scope, const Val& row, const Val& column) const {
  KernelBuilder& b = *row.builder;
  return matrix_ +
         (scope.scalar(start_) + row * b.size(row_stride_) + column * b.size(column_stride_));
}

Ptr PanelPacker::slab(const PanelPart& part, const Ptr& scratch) const {
  const auto& [scope, panel, first, count] = part;
  KernelBuilder& b = *panel.builder;
  const Ptr source = element(scope, first, panel * tile_.width());
  const Val columns = floor_mod(columns_, tile_.width()) == 0
                          ? b.integer(tile_.width())
                          : b.size(columns_) - panel * tile_.width();
  if (is_transposed()) {
    transpose_squares(source, columns, count, scratch);
  } else {
    copy_rows(source, columns, count, scratch);
  }
  return scratch;
}

void PanelPacker::copy_rows(const Ptr& source, const Val& columns, const Val& count,
                            const Ptr& slab) const {
  KernelBuilder& b = *count.builder;
  b.for_range(count, [&](const Val& row) {
    for (int64_t column = 0; column < tile_.width(); column += tile_.lanes) {
      const Mask inside =
          columns.constant() == tile_.width() ? Mask() : first_lanes(columns - column, tile_.lanes);
      store(slab + (row * tile_.width() + column),
            load(source + (row * b.size(row_stride_) + column), tile_.lanes, inside));
    }
  });
}

// Columns past the last one repeat it. Their sums are never stored.
void PanelPacker::transpose_squares(const Ptr& source, const Val& columns, const Val& count,
                                    const Ptr& slab) const {
  KernelBuilder& b = *count.builder;
  const int lanes = tile_.lanes;
  b.for_range(b.integer(0), b.integer(tile_.width()), lanes, [&](const Val& column) {
    b.for_range(b.integer(0), count, lanes, [&](const Val& row) {
      const Mask inside =
          count.constant().value_or(1) % lanes == 0 ? Mask() : first_lanes(count - row, lanes);
      std::vector<Val> square;
      square.reserve(lanes);
      for (int i = 0; i < lanes; ++i) {
        const Val read =
            columns.constant() == tile_.width() ? column + i : min(column + i, columns - 1);
        square.push_back(load(source + (read * b.size(column_stride_) + row), lanes, inside));
      }
      square = transpose(square);
      for (int i = 0; i < lanes; ++i) store(slab + ((row + i) * tile_.width() + column), square[i]);
    });
  });
}

Ptr PanelPacker::ahead(const PanelPart& part, const Ptr& /*slab*/) const {
  const auto& [scope, panel, first, count] = part;
  KernelBuilder& b = *panel.builder;
  const Ptr next_panel = element(scope, b.integer(0), (panel + 1) * tile_.width());
  // The next panel's columns lie end to end, and each slab fetches its share of them.
  if (is_transposed()) return next_panel + first * tile_.width();
  return select(first + count < b.size(rows_), element(scope, first + count, panel * tile_.width()),
                next_panel);
}

Size PanelPacker::row_distance() const {
  return is_transposed() ? 0 : row_stride_ * bytes_of(matrix_.dtype);
}

}  // namespace tenon
