#include "codegen/stencil.h"

#include <algorithm>

namespace tenon {
namespace {

/// With a 3 x 3 filter and the inputs that are still needed, these fill 32 registers.
constexpr int64_t most_pixels = 8;
/// Taps times pixels, which is about the length of the code.
constexpr int64_t most_terms = 100;

Shape extents_of(const Index& axes) {
  Shape extents;
  for (const Size& axis : axes) extents.push_back(extent_of(axis));
  return extents;
}

void collect_bounds(const Expr& guard, const Size& inner, std::vector<Expr>& bounds) {
  if (guard->kind == ExprKind::And) {
    for (const Expr& operand : guard->operands) collect_bounds(operand, inner, bounds);
  } else if ((guard->kind == ExprKind::Less || guard->kind == ExprKind::LessEqual) &&
             guard->operands[0].as_size() != nullptr && guard->operands[1].as_size() != nullptr &&
             (guard->free_axes & inner.axes()) == 0) {
    bounds.push_back(guard);
  }
}

/// The largest step of at most `limit` that leaves nothing over, or else half the limit.
int64_t step_along(const Size& axis, int64_t limit) {
  const Size& extent = extent_of(axis);
  for (const int64_t step : {limit / 2, limit, limit - 1, limit - 2, limit - 3}) {
    if (step > 1 && floor_mod(extent, step) == 0) return step;
  }
  return std::clamp<int64_t>(extent.range().max, 1, std::max<int64_t>(limit / 2, 1));
}

}  // namespace

Stencil::Stencil(Step::Store store, const Index& outer, Size inner)
    : store_(std::move(store)), outer_(outer), inner_(std::move(inner)), block_(outer.size(), 1) {
  std::vector<Expr> reductions;
  for_each_node({&store_.value, 1}, [&](const Expr& expr) {
    if (expr->kind == ExprKind::Reduce) reductions.push_back(expr);
  });
  if (reductions.size() != 1 || outer.empty() || (reductions[0]->free_axes & inner_.axes()) == 0)
    return;
  taps_ = reductions[0]->axes;
  const Size taps = product(extents_of(taps_));
  if (!taps.is_constant() || taps.constant() < 2 || taps.constant() > max_unrolled_terms) return;

  // Windows overlap where a step along the row is some number of steps along a tap.
  bool overlaps = false;
  for_each_node(reductions, [&](const Expr& expr) {
    if (expr->kind != ExprKind::Load) return;
    collect_bounds(expr->operands[1], inner_, bounds_);
    const std::optional<Size> pixel = stride_along(expr->size, outer.back());
    const std::optional<Size> tap = stride_along(expr->size, taps_.back());
    overlaps = overlaps || (pixel && tap && *pixel != 0 &&
                            known_at_most(*pixel + 1, *tap * extent_of(taps_.back())));
  });
  if (!overlaps) return;
  const int64_t pixels = std::min(most_pixels, most_terms / taps.constant());
  block_.back() = step_along(outer.back(), pixels);
  if (outer.size() > 1 && 2 * block_.back() <= pixels && extent_of(outer.end()[-2]).range().max > 1)
    block_.end()[-2] = 2;
}

std::vector<Size> Stencil::margins() const {
  const Index axes = concatenated(outer_, taps_);
  const Shape counts = concatenated(shape_of(block_), extents_of(taps_));
  std::map<Size, int64_t> tightest;  // the least constant that goes with each other part
  for (const Expr& bound : bounds_) {
    for (int64_t k = 0; k < product(counts).constant(); ++k) {
      const Index steps = unflatten(k, counts);
      Size margin = bound->operands[1]->size - bound->operands[0]->size -
                    (bound->kind == ExprKind::Less ? 1 : 0);
      for (std::size_t i = 0; i < axes.size(); ++i) {
        margin = substitute_axis(margin, axes[i], steps[i] + (i < outer_.size() ? axes[i] : 0));
      }
      int64_t& least = tightest.try_emplace(margin - margin.constant(), INT64_MAX).first->second;
      least = std::min(least, margin.constant());
    }
  }
  std::vector<Size> sizes;
  sizes.reserve(tightest.size());
  for (const auto& [rest, constant] : tightest) sizes.push_back(rest + constant);
  return sizes;
}

void Stencil::emit(const Scope& corner) const {
  KernelBuilder& b = corner.builder();
  Val is_interior = b.integer(1, DType::Bool);
  for (const Size& margin : margins()) is_interior = is_interior & (0 <= corner.scalar(margin));
  const auto without_guards = [&] {
    Scope interior = corner.inner();
    for (const Expr& bound : bounds_) interior.assume(bound);
    emit_pixels(interior);
  };
  b.if_else(is_interior, without_guards, [&] { emit_pixels(corner); });
}

// A column at a time, so that few inputs are live. All loads come before the first store, which
// lets LLVM merge the equal ones.
void Stencil::emit_pixels(const Scope& corner) const {
  KernelBuilder& b = corner.builder();
  const Shape columns_first(block_.rbegin(), block_.rend());
  corner.for_lanes(inner_, b.integer(0), b.size(extent_of(inner_)), b.target().lanes(),
                   [&](Scope& lanes) {
                     std::vector<std::pair<Scope, Val>> results;
                     for (int64_t k = 0; k < product(columns_first).constant(); ++k) {
                       const Index steps = unflatten(k, columns_first);
                       Scope pixel = lanes.inner();
                       for (std::size_t i = 0; i < outer_.size(); ++i)
                         pixel.shift(outer_[i], steps[outer_.size() - 1 - i].constant());
                       const Val value = pixel(store_.value);
                       results.emplace_back(std::move(pixel), value);
                     }
                     for (auto& [pixel, value] : results) pixel.store(store_.target, value);
                   });
}

}  // namespace tenon
