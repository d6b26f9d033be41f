#include "backends/cpu/kernels/stencil.h"

#include <algorithm>

#include "codegen/axes.h"
#include "codegen/reductions.h"

namespace tenon {
namespace {

/// A window of up to so many taps is written out whole. Of a larger one, only a line of taps is.
constexpr int64_t most_taps_in_a_square = 9;
/// With a 3 x 3 filter and the inputs that are still needed, these fill 32 registers.
constexpr int64_t most_pixels_of_squares = 8;
/// Taps times pixels, which is about the length of the code.
constexpr int64_t most_terms = 256;

std::vector<Index> positions_in(const Shape& extents) {
  std::vector<Index> positions;
  for (int64_t k = 0; k < product(extents).constant(); ++k)
    positions.push_back(unflatten(k, extents));
  return positions;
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
  for (int64_t step = limit; step > 1 && 2 * step >= limit; --step) {
    if (floor_mod(extent, step) == 0) return step;
  }
  return std::clamp<int64_t>(extent.range().max, 1, std::max<int64_t>(limit / 2, 1));
}

}  // namespace

Stencil::Stencil(Step::Store store, const Index& outer, Size inner, const Machine& machine)
    : store_(std::move(store)),
      outer_(outer),
      inner_(std::move(inner)),
      reduction_(store_.value),
      block_(outer.size(), 1) {
  std::vector<Expr> reductions;
  for_each_node({&store_.value, 1}, [&](const Expr& expr) {
    if (expr->kind == ExprKind::Reduce) reductions.push_back(expr);
  });
  if (reductions.size() != 1 || outer.empty() || (reductions[0]->free_axes & inner_.axes()) == 0)
    return;
  reduction_ = reductions[0];
  taps_ = reduction_->axes;
  const bool is_square = known_at_most(product(extents_of(taps_)), most_taps_in_a_square);
  if (!is_square) {
    looped_taps_ = part(taps_, 0, -1);
    taps_ = {taps_.back()};
  }
  const Size taps = product(extents_of(taps_));
  if (!taps.is_constant() || taps.constant() < 2 || taps.constant() > most_terms / 4) return;

  // Windows overlap where a step along the row is some number of steps along a tap.
  bool overlaps = false;
  for_each_node(reductions, [&](const Expr& expr) {
    if (expr->kind != ExprKind::Load) return;
    collect_bounds(expr->operands[1], inner_, bounds_);
    const std::optional<Size> pixel = stride_along(expr->size, outer.back());
    const std::optional<Size> tap = stride_along(expr->size, taps_.back());
    if (!pixel || !tap || *pixel == 0 || !known_at_most(*pixel + 1, *tap * extent_of(taps_.back())))
      return;
    overlaps = true;
    taps_in_a_pixel_ = pixel->typical() / tap->typical();
  });
  if (!overlaps) return;
  for (const Size& tap : looped_taps_)
    std::erase_if(bounds_, [&](const Expr& bound) { return (bound->free_axes & tap.axes()) != 0; });

  if (!is_square) {
    block_.back() = step_along(outer.back(), std::min<int64_t>(machine.vector_registers / 2,
                                                               most_terms / taps.constant()));
  } else if (outer.size() > 1 && extent_of(outer.end()[-2]).range().max > 1) {
    constexpr int64_t half = most_pixels_of_squares / 2;
    const bool is_even = floor_mod(extent_of(outer.back()), half) == 0;
    block_.back() = is_even ? half : step_along(outer.back(), most_pixels_of_squares);
    if (block_.back() <= half) block_.end()[-2] = 2;
  } else {
    block_.back() = step_along(outer.back(), most_pixels_of_squares);
  }
}

Size Stencil::margin_of(const Expr& bound, const Index& pixel, const Index& tap) const {
  Size margin =
      bound->operands[1]->size - bound->operands[0]->size - (bound->kind == ExprKind::Less ? 1 : 0);
  for (std::size_t i = 0; i < pixel.size(); ++i)
    margin = substitute_axis(margin, outer_[i], outer_[i] + pixel[i]);
  for (std::size_t i = 0; i < tap.size(); ++i) margin = substitute_axis(margin, taps_[i], tap[i]);
  return margin;
}

// Only the first and the last block of a line are tried, and one value of each symbol. A wrong
// guess costs time alone, since each block tests what it counts on.
bool Stencil::usually_holds(const Size& margin) const {
  constexpr int64_t usual_size = 256;
  const Size& line = outer_.back();
  if ((margin.axes() & line.axes()) == 0) return true;
  const auto usual = [&](const Atom& atom) -> std::optional<Size> {
    if (atom.kind == Atom::Kind::Axis) return 0;
    if (atom.kind != Atom::Kind::Symbol) return std::nullopt;
    return std::clamp(usual_size, atom.range.min, atom.range.max);
  };
  return std::ranges::all_of(Index{0, extent_of(line) - block_.back()}, [&](const Size& start) {
    return substitute(substitute_axis(margin, line, start), usual).constant() >= 0;
  });
}

Val Stencil::is_usual(const Scope& corner) const {
  std::map<Size, int64_t> tightest;  // the least constant that goes with each other part
  for (const Expr& bound : bounds_) {
    for (const Index& pixel : positions_in(shape_of(block_))) {
      for (const Index& tap : positions_in(extents_of(taps_))) {
        const Size margin = margin_of(bound, pixel, tap);
        if (!usually_holds(margin)) continue;
        int64_t& least = tightest.try_emplace(margin - margin.constant(), INT64_MAX).first->second;
        least = std::min(least, margin.constant());
      }
    }
  }
  Val holds = corner.builder().integer(1, DType::Bool);
  for (const auto& [rest, constant] : tightest)
    holds = holds & (0 <= corner.scalar(rest + constant));
  return holds;
}

Val Stencil::is_whole(const Scope& corner) const {
  KernelBuilder& b = corner.builder();
  Val fits = b.integer(1, DType::Bool);
  for (std::size_t i = 0; i < outer_.size(); ++i) {
    const Size& extent = extent_of(outer_[i]);
    if (floor_mod(extent, block_[i]) != 0)
      fits = fits & (corner.scalar(outer_[i]) + block_[i] <= b.size(extent));
  }
  return fits;
}

// The usual blocks have a loop of their own, so that they do not pay for the others' addresses.
void Stencil::emit_line(const Scope& line) const {
  KernelBuilder& b = line.builder();
  const Val length = b.size(extent_of(outer_.back()));
  const Var column(b.integer(0));
  const auto whole_block = [&](const Scope& corner, bool is_usual) {
    for_each_vector(corner, [&](Scope& lanes) { emit_pixels(lanes, is_usual); });
  };
  if (extent_of(outer_.back()) == block_.back() && product(shape_of(block_)) == block_.back()) {
    const Scope corner = line.with(outer_.back(), b.integer(0));
    return b.if_else(
        is_usual(corner), [&] { whole_block(corner, true); }, [&] { whole_block(corner, false); });
  }
  const auto next_is_usual = [&] {
    const Scope corner = line.with(outer_.back(), column);
    return (column < length) & is_whole(corner) & is_usual(corner);
  };
  b.while_loop([&] { return column < length; },
               [&] {
                 b.while_loop(next_is_usual, [&] {
                   whole_block(line.with(outer_.back(), column), true);
                   column.set(column + block_.back());
                 });
                 // The minimum changes nothing, but without it LLVM steps this block's addresses in
                 // that loop.
                 const Scope corner = line.with(outer_.back(), min(column, length - 1));
                 b.if_else(column < length, [&] {
                   b.if_else(
                       is_whole(corner), [&] { whole_block(corner, false); },
                       [&] { emit_singly(corner, 0); });
                   column.set(column + block_.back());
                 });
               });
}

void Stencil::for_each_vector(const Scope& pixel, const std::function<void(Scope&)>& body) const {
  KernelBuilder& b = pixel.builder();
  pixel.for_lanes(inner_, b.integer(0), b.size(extent_of(inner_)), b.machine().lanes(), body);
}

void Stencil::emit_singly(const Scope& corner, std::size_t level) const {
  if (level == outer_.size())
    return for_each_vector(corner,
                           [&](Scope& lanes) { lanes.store(store_.target, lanes(store_.value)); });
  KernelBuilder& b = corner.builder();
  const Val first = corner.scalar(outer_[level]);
  b.for_range(first, min(first + block_[level], b.size(extent_of(outer_[level]))), 1,
              [&](const Val& i) { emit_singly(corner.with(outer_[level], i), level + 1); });
}

// In a square, a tap at a time for all pixels, so that their sums do not wait for one another. In a
// line, an input at a time, so that few are held. Either way each sum takes its taps in order.
std::vector<Stencil::Term> Stencil::terms_in_order() const {
  std::vector<Term> terms;
  for (const Index& tap : positions_in(extents_of(taps_))) {
    for (int64_t pixel = 0; pixel < product(shape_of(block_)).constant(); ++pixel)
      terms.push_back({pixel, tap});
  }
  if (!looped_taps_.empty()) {
    std::ranges::stable_sort(terms, {}, [&](const Term& term) {
      return static_cast<double>(term.pixel) * taps_in_a_pixel_ + term.tap[0].typical();
    });
  }
  return terms;
}

// All loads come before the first store or branch, which lets LLVM merge the equal ones.
void Stencil::emit_pixels(Scope& lanes, bool is_usual) const {
  KernelBuilder& b = lanes.builder();
  const std::vector<Index> pixels = positions_in(shape_of(block_));
  const Val identity = lanes(identity_of(reduction_->combine, reduction_.dtype()));
  std::vector<Scope> scopes(pixels.size(), lanes.inner());
  std::vector<Var> totals;
  for (std::size_t p = 0; p < pixels.size(); ++p) {
    for (std::size_t i = 0; i < outer_.size(); ++i)
      scopes[p].shift(outer_[i], pixels[p][i].constant());
    totals.emplace_back(splat(identity, lanes.lanes()));
  }
  const auto add_taps = [&](const std::vector<Val>& looped) {
    for (const auto& [p, tap] : terms_in_order()) {
      Scope term = scopes[p].inner();
      for (std::size_t i = 0; i < looped.size(); ++i) term.bind(looped_taps_[i], looped[i]);
      for (std::size_t i = 0; i < tap.size(); ++i) term.bind(taps_[i], b.size(tap[i]));
      for (const Expr& bound : bounds_) {
        if (is_usual && usually_holds(margin_of(bound, pixels[p], tap)))
          term.define(bound, b.integer(1, DType::Bool));
      }
      totals[p].set(fold_term(term, reduction_->combine, reduction_->operands[0], totals[p]));
    }
  };
  if (looped_taps_.empty()) {
    add_taps({});
  } else {
    const Shape lines = extents_of(looped_taps_);
    for_each_position(lines, b.integer(0), b.size(product(lines)), add_taps);
  }
  for (std::size_t p = 0; p < pixels.size(); ++p) scopes[p].define(reduction_, totals[p]);
  store_together(scopes, store_.target, store_.value);
}

}  // namespace tenon
