#include "backends/cpu/kernels/product/panel_packer.h"

#include "backends/cpu/kernels/bf16_pairs.h"

namespace tenon {
namespace {

Expr unrounded(const Expr& element) {
  return element->kind == ExprKind::Cast ? element->operands[0] : element;
}

}  // namespace

bool PanelPacker::can_pack(const Step& step, const Node& pack) {
  if (pack.attributes.size("group") != 1) return true;
  const Value& matrix = *pack.input();
  if (!step.is_in_memory(&matrix) || matrix.dtype() != DType::F32) return false;
  const std::vector<Size>& strides = step.layout(&matrix).strides;
  return strides.end()[-2] == 1 || strides.back() == 1;
}

PanelPacker::PanelPacker(Step& step, const CpuTarget& cpu, const Product& product, const Node& pack,
                         const TileShape& tile)
    : RightSource(pack.attributes.size("group") == 1 ? DType::F32 : DType::U32, cpu.l2_bytes / 4),
      tile_(tile),
      group_(pack.attributes.integer("group")),
      extents_(part(pack.input()->shape(), -2)),
      axes_(step.new_axes(extents_)),
      load_(unrounded(step.read(*pack.input(), concatenated(product.right_batch, axes_)))),
      row_stride_(axes_[0] == 0 ? 0 : stride_along(load_->size, axes_[0]).value_or(0)) {}

Ptr PanelPacker::address(const Scope& matrix, const Val& step, const Val& column) const {
  Scope element = matrix.with(axes_[0], step * group_);
  element.bind(axes_[1], column);
  return element.address(load_);
}

Ptr PanelPacker::slab(const PanelPart& part, const Ptr& scratch) const {
  KernelBuilder& b = part.scope.builder();
  const Val columns = floor_mod(extents_[1], tile_.width()) == 0
                          ? b.integer(tile_.width())
                          : b.size(extents_[1]) - part.panel * tile_.width();
  is_transposed() ? transpose_squares(part, columns, scratch) : copy_rows(part, columns, scratch);
  return scratch;
}

void PanelPacker::copy_rows(const PanelPart& part, const Val& columns, const Ptr& slab) const {
  part.scope.builder().for_range(part.steps, [&](const Val& step) {
    for (int64_t column = 0; column < tile_.width(); column += tile_.lanes) {
      std::vector<Val> values;
      const Mask inside =
          columns.constant() == tile_.width() ? Mask() : first_lanes(columns - column, tile_.lanes);
      for (int64_t i = 0; i < group_; ++i) {
        const Scope row = part.scope.with(axes_[0], (part.first + step) * group_ + i);
        const Val first = part.panel * tile_.width() + column;
        values.push_back(
            splat(row.with_lanes(axes_[1], first, tile_.lanes, inside)(load_), tile_.lanes));
      }
      store(slab + (step * tile_.width() + column),
            group_ == 1 ? values[0] : bf16_interleaved(values[0], values[1]));
    }
  });
}

// Columns past the last one repeat it. Their sums are never stored.
void PanelPacker::transpose_squares(const PanelPart& part, const Val& columns,
                                    const Ptr& slab) const {
  KernelBuilder& b = part.scope.builder();
  const int lanes = tile_.lanes;
  const auto steps_of_column = [&](const Val& column, const Val& step) {
    const Scope line = part.scope.with(axes_[1], part.panel * tile_.width() + column);
    std::vector<Val> values;
    for (int64_t skipped = 0; skipped < lanes * group_; skipped += lanes) {
      const Mask inside = part.steps.constant().value_or(1) % lanes == 0
                              ? Mask()
                              : first_lanes((part.steps - step) * group_ - skipped, lanes);
      const Val first = (part.first + step) * group_ + skipped;
      values.push_back(line.with_lanes(axes_[0], first, lanes, inside)(load_));
    }
    return group_ == 1 ? values[0] : bf16_joined(values[0], values[1]);
  };
  b.for_range(b.integer(0), b.integer(tile_.width()), lanes, [&](const Val& column) {
    b.for_range(b.integer(0), part.steps, lanes, [&](const Val& step) {
      std::vector<Val> square;
      square.reserve(lanes);
      for (int i = 0; i < lanes; ++i) {
        const bool is_full = columns.constant() == tile_.width();
        square.push_back(
            steps_of_column(is_full ? column + i : min(column + i, columns - 1), step));
      }
      square = transpose(square);
      for (int i = 0; i < lanes; ++i)
        store(slab + ((step + i) * tile_.width() + column), square[i]);
    });
  });
}

Ptr PanelPacker::ahead(const PanelPart& part, const Ptr& /*slab*/) const {
  const auto& [scope, panel, first, count] = part;
  KernelBuilder& b = *panel.builder;
  const Ptr next_panel = address(scope, b.integer(0), (panel + 1) * tile_.width());
  // The next panel's columns lie end to end, and each slab fetches its share of them.
  if (is_transposed()) return next_panel + first * (group_ * tile_.width());
  return select((first + count) * group_ < b.size(extents_[0]),
                address(scope, first + count, panel * tile_.width()), next_panel);
}

Size PanelPacker::row_distance() const {
  return is_transposed() ? 0 : row_stride_ * group_ * bytes_of(load_.dtype());
}

int64_t PanelPacker::memory_per_step() const {
  return (is_transposed() ? group_ : 1) * bytes_of(load_.dtype());
}

}  // namespace tenon
