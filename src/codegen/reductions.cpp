#include "codegen/reductions.h"

#include <algorithm>

#include "codegen/axes.h"

namespace tenon {
namespace {

/// Enough independent sums to hide the latency of an addition.
constexpr int interleaved_sums = 4;

class Reduction {
 public:
  Reduction(Scope& scope, const Expr& expr)
      : builder_(scope.builder()),
        combine_(expr->combine),
        body_(expr->operands[0]),
        axes_(expr->axes),
        is_vector_(scope.varies(expr)),
        lanes_(is_vector_ ? scope.lanes() : builder_.machine().lanes()),
        identity_(splat(scope(identity_of(combine_, expr.dtype())), lanes_)) {
    merge_axes(axes_, {&body_, 1});
    const auto best =
        std::ranges::max_element(axes_.rbegin(), axes_.rend(), {},
                                 [&](const Size& axis) { return contiguity(body_, axis); });
    if (!is_vector_) std::rotate(std::prev(best.base()), best.base(), axes_.end());
    const Shape extents = extents_of(axes_);
    is_unrolled_ = (is_vector_ || lanes_ == 1) && constants_in(extents) &&
                   product(extents).constant() <= max_unrolled_terms;
  }

  Val emit(Scope& scope) {
    if (is_unrolled_) return unrolled(scope, 0, std::nullopt).value_or(identity_);
    const Val total = over_axis(scope, 0);
    return is_vector_ ? total : fold_lanes(combine_, total);
  }

 private:
  Val step(Scope& scope, const Val& total, const Mask& mask) const {
    const Val next = fold_term(scope, combine_, body_, total);
    return mask ? select(*mask, next, total) : next;
  }

  std::optional<Val> unrolled(Scope& scope, std::size_t level, std::optional<Val> total) const {
    if (level == axes_.size()) return step(scope, total.value_or(identity_), {});
    for (int64_t i = 0; i < extent_of(axes_[level]).constant(); ++i) {
      Scope inner = scope.with(axes_[level], builder_.integer(i));
      total = unrolled(inner, level + 1, total);
    }
    return total;
  }

  Val over_axis(Scope& scope, std::size_t level) const {
    scope.hoist(body_);
    const Size& extent = extent_of(axes_[level]);
    const Val end = builder_.size(extent);
    const bool across_lanes = !is_vector_ && level + 1 == axes_.size();
    const auto over_range = [&](const Val& from, const Val& to) {
      return across_lanes ? over_lanes(scope, from, to) : over_steps(scope, level, from, to);
    };
    const int64_t block = steps_in_a_part * (across_lanes ? lanes_ : 1);
    if (combine_ != ExprKind::Add || !is_long_sum(body_.dtype(), extent, block)) {
      return over_range(builder_.integer(0), end);
    }
    const Var total(identity_);
    builder_.for_range(builder_.integer(0), end, block, [&](const Val& first) {
      const Val sum = over_range(first, min(first + block, end));
      total.set(total + sum);
    });
    return total;
  }

  Val over_steps(Scope& scope, std::size_t level, const Val& begin, const Val& end) const {
    const Var total(identity_);
    builder_.for_range(begin, end, 1, [&](const Val& i) {
      Scope inner = scope.with(axes_[level], i);
      if (level + 1 == axes_.size()) return total.set(step(inner, total, {}));
      const Val part = over_axis(inner, level + 1);
      total.set(binary(combine_, total, part));
    });
    return total;
  }

  Val over_lanes(Scope& scope, const Val& begin, const Val& end) const {
    const Size& axis = axes_.back();
    std::vector<Var> totals;
    totals.reserve(interleaved_sums);
    for (int i = 0; i < interleaved_sums; ++i) totals.emplace_back(identity_);

    const int64_t stride = int64_t{interleaved_sums} * lanes_;
    const Val whole_end = end - ((end - begin) & (stride - 1));
    builder_.for_range(begin, whole_end, stride, [&](const Val& first) {
      for (int i = 0; i < interleaved_sums; ++i) {
        Scope inner = scope.with_lanes(axis, first + i * lanes_, lanes_);
        totals[i].set(step(inner, totals[i], {}));
      }
    });
    const Var total(binary(combine_, binary(combine_, totals[0], totals[1]),
                           binary(combine_, totals[2], totals[3])));
    scope.for_lanes(axis, whole_end, end, lanes_,
                    [&](Scope& inner) { total.set(step(inner, total, inner.mask())); });
    return total;
  }

  KernelBuilder& builder_;
  ExprKind combine_;
  Expr body_;
  std::vector<Size> axes_;
  bool is_vector_;
  int lanes_;
  Val identity_;
  bool is_unrolled_ = false;
};

}  // namespace

Val fold_term(Scope& scope, ExprKind combine, const Expr& term, const Val& total) {
  if (combine != ExprKind::Add || term->kind != ExprKind::Mul)
    return binary(combine, total, scope(term));
  const Val left = scope(term->operands[0]);
  return fma(left, scope(term->operands[1]), total);
}

Val emit_reduction(Scope& scope, const Expr& reduction) {
  scope.hoist(reduction->operands[0]);
  return Reduction(scope, reduction).emit(scope);
}

}  // namespace tenon
