#include "codegen/axes.h"

#include <algorithm>

namespace tenon {

void for_each_position(const Shape& extents, const Val& begin, const Val& end,
                       const std::function<void(const std::vector<Val>&)>& body) {
  KernelBuilder& b = *begin.builder;
  std::vector<std::size_t> moving;  // innermost first
  for (std::size_t i = extents.size(); i-- > 0;) {
    if (extents[i] != 1) moving.push_back(i);
  }
  std::vector<Val> position(extents.size(), b.integer(0));
  if (moving.empty()) return b.if_else(begin < end, [&] { body(position); });

  std::vector<Var> counters;
  counters.reserve(moving.size());
  Val rest = begin;
  for (const std::size_t i : moving) {
    const Val outer =
        i == moving.back() ? b.integer(0) : quotient(rest, b.size(max(extents[i], 1)));
    counters.emplace_back(rest - outer * b.size(extents[i]));
    rest = outer;
  }
  const auto carry_from = [&](auto& self, std::size_t k) -> void {
    counters[k].set(b.integer(0));
    if (++k == moving.size()) return;
    counters[k].set(counters[k] + 1);
    b.if_else(equal(counters[k], b.size(extents[moving[k]])), [&] { self(self, k); });
  };
  // The innermost axis is a loop of its own, so that work for the others is hoisted out of it.
  const Var remaining(end - begin);
  b.while_loop([&] { return 0 < remaining; },
               [&] {
                 for (std::size_t k = 0; k < moving.size(); ++k) position[moving[k]] = counters[k];
                 const Val first = counters[0];
                 const Val count = min(b.size(extents[moving[0]]) - first, remaining);
                 b.for_range(first, first + count, 1, [&](const Val& i) {
                   position[moving[0]] = i;
                   body(position);
                 });
                 remaining.set(remaining - count);
                 carry_from(carry_from, 0);
               });
}

Shape extents_of(const Index& axes) {
  Shape extents;
  for (const Size& axis : axes) extents.push_back(extent_of(axis));
  return extents;
}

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
    // Under one root, so that they still share what they shared.
    const Expr all =
        map_sizes(Expr(ExprNode{.operands = {exprs.begin(), exprs.end()}}), [&](const Size& size) {
          return substitute_axis(substitute_axis(size, outer, 0), inner, merged);
        });
    std::ranges::copy(all->operands, exprs.begin());
    axes[i - 1] = merged;
    axes.erase(axes.begin() + i);
  }
}

namespace {

/// Calls `visit` for each load that moves along `axis`, with whether it is contiguous.
void for_each_moving_load(const Expr& expr, const Size& axis,
                          const std::function<void(bool)>& visit) {
  for_each_node({&expr, 1}, [&](const Expr& part) {
    if (part->kind != ExprKind::Load || (part->free_axes & axis.axes()) == 0) return;
    const std::optional<Size> stride = stride_along(part->size, axis);
    visit(stride && stride->typical() == 1);
  });
}

}  // namespace

int contiguity(const Expr& expr, const Size& axis) {
  int score = 0;
  for_each_moving_load(expr, axis, [&](bool is_contiguous) { score += is_contiguous ? 1 : -1; });
  return score;
}

bool has_strided_load(const Expr& expr, const Size& axis) {
  bool has_one = false;
  for_each_moving_load(expr, axis, [&](bool is_contiguous) { has_one |= !is_contiguous; });
  return has_one;
}

}  // namespace tenon
