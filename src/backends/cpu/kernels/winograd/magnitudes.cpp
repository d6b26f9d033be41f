#include "backends/cpu/kernels/winograd/magnitudes.h"

#include <cmath>

namespace tenon {
namespace {

/// An output's error is at most about 1e-6 of its own terms, times this.
constexpr double most_contrast = 16;

int cells_along(const PatchAxis& axis) { return (axis.points() + 1) / 2; }

}  // namespace

Magnitudes::Magnitudes(KernelBuilder& builder, const Patch& patch, int lanes)
    : columns_(cells_along(patch.axes[1])) {
  const Val zero = splat(builder.number(0, DType::F32), lanes);
  for (int i = 0; i < cells_along(patch.axes[0]) * columns_; ++i) {
    of_group_.emplace_back(zero);
    if (patch.groups() == 1) continue;
    of_whole_groups_.emplace_back(zero);
    of_all_groups_.emplace_back(zero);
  }
}

void Magnitudes::add(int row, int column, const Val& x, const Val& importance) const {
  const Var& sum = of_group_[row / 2 * columns_ + column / 2];
  sum.set(fma(native_function(MathFunction::Abs, x), importance, sum));
}

void Magnitudes::end_group(const Val& is_whole) const {
  for (std::size_t i = 0; i < of_all_groups_.size(); ++i) {
    const Val sum = of_group_[i];
    const Val zero = splat(sum.like(0), sum.lanes);
    of_all_groups_[i].set(of_all_groups_[i] + sum);
    of_whole_groups_[i].set(of_whole_groups_[i] + select(is_whole, sum, zero));
    of_group_[i].set(zero);
  }
}

Val Magnitudes::are_even(const Val& rows, const Val& columns) const {
  const bool has_groups = !of_all_groups_.empty();
  Val largest = rows.builder->number(0, DType::F32);
  Val least = largest.like(INFINITY);
  for (int i = 0; i < std::ssize(of_group_); ++i) {
    const Val all = fold_lanes(ExprKind::Add, has_groups ? of_all_groups_[i] : of_group_[i]);
    const Val whole = has_groups ? fold_lanes(ExprKind::Add, of_whole_groups_[i]) : all;
    // Cell n lies in the windows of the outputs 2n - 1 and 2n.
    const Val is_needed = (i / columns_ * 2 <= rows) & (i % columns_ * 2 <= columns);
    largest = select(largest < all, all, largest);
    least = select(is_needed & (whole < least), whole, least);
  }
  return largest * (1 / most_contrast) <= least;
}

}  // namespace tenon
