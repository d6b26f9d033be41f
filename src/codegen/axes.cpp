// Choosing and reshaping the loops of a nest.
#include <algorithm>

#include "codegen/scope.h"

namespace tenon {

void merge_axes(std::vector<Size>& axes, std::span<Expr> exprs) {
  std::erase(axes, 0);
  for (int64_t i = std::ssize(axes) - 1; i > 0; --i) {
    const Size outer = axes[i - 1];
    const Size inner = axes[i];
    bool is_one_run = true;
    for_each_node(exprs, [&](const Expr& expr) {
      if (!is_one_run || (expr->size.axes() & (outer.axes() | inner.axes())) == 0) return;
      const std::optional<Size> step = stride_along(expr->size, inner);
      is_one_run = step && stride_along(expr->size, outer) == *step * extent_of(inner);
    });
    if (!is_one_run) continue;

    const Size merged = Size::axis(inner.as_atom()->id, extent_of(outer) * extent_of(inner));
    for (Expr& expr : exprs) {
      expr = map_sizes(expr, [&](const Size& size) {
        return substitute_axis(substitute_axis(size, outer, 0), inner, merged);
      });
    }
    axes[i - 1] = merged;
    axes.erase(axes.begin() + i);
  }
}

int contiguity(const Expr& expr, const Size& axis) {
  int score = 0;
  for_each_node({&expr, 1}, [&](const Expr& part) {
    if (part->kind != ExprKind::Load || (part->free_axes & axis.axes()) == 0) return;
    const std::optional<Size> stride = stride_along(part->size, axis);
    score += stride && stride->typical() == 1 ? 1 : -1;
  });
  return score;
}

}  // namespace tenon
