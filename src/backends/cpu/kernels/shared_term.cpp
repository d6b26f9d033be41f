#include "backends/cpu/kernels/shared_term.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "codegen/axes.h"

namespace tenon {
namespace {

bool depends_on(const Expr& expr, const Size& axis) { return (expr->free_axes & axis.axes()) != 0; }

/// Whether `b` is `a` with the axis `to` in the place of `from`.
bool is_renamed(const Expr& a, const Expr& b, const Size& from, const Size& to) {
  std::set<std::pair<const ExprNode*, const ExprNode*>> seen;
  const auto alike = [&](auto& self, const Expr& x, const Expr& y) -> bool {
    if (x.get() == y.get()) return !depends_on(x, from);
    // A pair that differs ends the whole comparison, so one that comes again was alike.
    if (!seen.emplace(x.get(), y.get()).second) return true;
    return x->kind == y->kind && x->kind != ExprKind::Reduce && x.dtype() == y.dtype() &&
           x->slot == y->slot && x->function == y->function && x->number == y->number &&
           std::signbit(x->number) == std::signbit(y->number) &&
           substitute_axis(x->size, from, to) == y->size &&
           std::ranges::equal(x->operands, y->operands,
                              [&](const Expr& p, const Expr& q) { return self(self, p, q); });
  };
  return alike(alike, a, b);
}

/// The outermost first.
std::vector<Expr> functions_along(const Expr& root, const Size& axis) {
  std::vector<Expr> calls;
  for_each_node({&root, 1}, [&](const Expr& expr) {
    if (expr->kind == ExprKind::Call && !is_native(expr->function) && depends_on(expr, axis)) {
      calls.push_back(expr);
    }
  });
  std::ranges::reverse(calls);
  return calls;
}

}  // namespace

std::optional<SharedTerm> find_shared_term(const Expr& value, const Size& outer, const Size& row) {
  std::vector<Expr> reductions;
  for_each_node({&value, 1}, [&](const Expr& expr) {
    if (expr->kind == ExprKind::Reduce) reductions.push_back(expr);
  });
  // Inside such a reduction, a function of the row may depend on one more axis.
  if (std::ranges::any_of(reductions, [&](const Expr& r) { return depends_on(r, row); })) return {};
  const std::vector<Expr> results = functions_along(value, row);
  for (const Expr& reduction : reductions) {
    const Size& axis = reduction->axes.back();
    if (!depends_on(reduction, outer) || extent_of(axis) != extent_of(row)) continue;
    for (const Expr& term : functions_along(reduction->operands[0], axis)) {
      for (const Expr& result : results) {
        if (is_renamed(term, result, axis, row)) return SharedTerm{axis, term, result};
      }
    }
  }
  return {};
}

}  // namespace tenon
