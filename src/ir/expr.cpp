#include "tenon/ir/expr.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "support/error.h"

namespace tenon {
namespace {

using enum ExprKind;

Expr make(ExprKind kind, DType dtype, std::vector<Expr> operands) {
  return Expr(ExprNode{.kind = kind, .dtype = dtype, .operands = std::move(operands)});
}

Expr typed_like(const Expr& value, const Expr& other) {
  return value->is_literal && !other->is_literal ? Expr::number(other.dtype(), value->number)
                                                 : value;
}

Expr truth(bool value) { return Expr::integer(DType::Bool, value ? 1 : 0); }

std::optional<Expr> fold_comparison(ExprKind kind, const Size& a, const Size& b) {
  const auto below = [](const Size& x, const Size& y) {
    return x.range().max < y.range().min || (!x.is_constant() && known_at_most(x + 1, y)) ||
           (!y.is_constant() && known_at_most(x, y - 1));
  };
  if (below(b, a)) return truth(false);
  if (below(a, b)) return truth(kind != Equal);
  if (a == b) return truth(kind != Less);
  if (kind == Less && known_at_most(b, a)) return truth(false);
  if (kind == LessEqual && known_at_most(a, b)) return truth(true);
  return std::nullopt;
}

std::optional<Size> fold_arithmetic(ExprKind kind, const Size& a, const Size& b) {
  const bool truncation_is_floor = a.range().min >= 0 && b.range().min >= 0;
  switch (kind) {
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case And:
      if (!a.is_constant() || !b.is_constant()) return std::nullopt;
      return a.constant() & b.constant();
    case Min: return min(a, b);
    case Max: return max(a, b);
    case Div: return truncation_is_floor ? std::optional(floor_div(a, b)) : std::nullopt;
    case Rem:
      if (!truncation_is_floor) return std::nullopt;
      return if_zero(b, 0, floor_mod(a, b));
    default: return std::nullopt;
  }
}

/// The range of a product of a few sizes is too wide to show that it fits 64 bits. One that counts
/// elements does, and a run that overflows it is refused. A power or a hash is meant to wrap.
bool may_count_elements(const Size& size) {
  constexpr int64_t max_coefficient = 1 << 24;
  constexpr int64_t max_offset = INT64_MAX / 2;
  const auto is_modest = [](const Size::Term& term) {
    const auto& factors = term.factors;
    for (std::size_t i = 2; i < factors.size(); ++i) {
      if (compare(*factors[i], *factors[i - 2]) == 0) return false;  // they are sorted
    }
    return term.coefficient >= -max_coefficient && term.coefficient <= max_coefficient;
  };
  return size.constant() >= -max_offset && size.constant() <= max_offset &&
         std::ranges::all_of(size.terms(), is_modest);
}

bool fits(const Size& size, DType dtype) {
  const Range range = size.range();
  const bool is_bounded = size.is_constant() || (range.min != INT64_MIN && range.max != INT64_MAX);
  return range_of(dtype).contains(range) && (is_bounded || may_count_elements(size));
}

/// Folds two sizes, unless the type would wrap the answer.
std::optional<Expr> fold_sizes(ExprKind kind, const Expr& a, const Expr& b) try {
  if (kind == Less || kind == LessEqual || kind == Equal) {
    return fold_comparison(kind, a->size, b->size);
  }
  const std::optional<Size> result = fold_arithmetic(kind, a->size, b->size);
  if (!result || !fits(*result, a.dtype())) return std::nullopt;
  return Expr::integer(a.dtype(), *result);
} catch (const Overflow&) {
  return std::nullopt;
}

/// Folds an integer or bool operation whose second operand is a constant.
std::optional<Expr> fold_with_constant(ExprKind kind, const Expr& a, const Expr& b) {
  const bool is_true = b.dtype() == DType::Bool && b->size == 1;
  if (b->size == 0 && (kind == Add || kind == Or || kind == Xor)) return a;
  if (b->size == 1 && kind == Mul) return a;
  if ((b->size == 0 && kind == And) || (is_true && kind == Or)) return b;
  if (is_true && kind == And) return a;
  if (is_true && kind == Xor && a.as_size() != nullptr) {
    return Expr::integer(DType::Bool, 1 - a->size);
  }
  return std::nullopt;
}

}  // namespace

Expr::Expr(double literal) : Expr(ExprNode{.number = literal, .is_literal = true}) {}

Expr::Expr(ExprNode node) {
  node.free_axes = node.size.axes();
  for (const Expr& operand : node.operands) node.free_axes |= operand->free_axes;
  for (const Size& axis : node.axes) {
    node.free_axes =
        node.kind == Reduce ? node.free_axes & ~axis.axes() : node.free_axes | axis.axes();
  }
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

Expr Expr::number(DType dtype, double value) {
  if (!is_float(dtype)) return integer(dtype, static_cast<int64_t>(value));
  return Expr(ExprNode{.dtype = dtype, .number = value});
}

Expr Expr::integer(DType dtype, const Size& value) {
  return Expr(ExprNode{.kind = ExprKind::Integer, .dtype = dtype, .size = value});
}

Expr Expr::opaque(DType dtype) { return make(Accumulator, dtype, {}); }

Expr binary(ExprKind kind, const Expr& a, const Expr& b) {
  const Expr left = typed_like(a, b);
  const Expr right = typed_like(b, a);
  if (left.dtype() != right.dtype()) {
    fail("an expression mixes {} and {}", name_of(left.dtype()), name_of(right.dtype()));
  }
  const bool left_is_size = left.as_size() != nullptr;
  const bool right_is_size = right.as_size() != nullptr;
  std::optional<Expr> folded;
  // A u64 past the range of int64 is held as a negative size, which does not order as it should.
  if (left_is_size && right_is_size && left.dtype() != DType::U64) {
    folded = fold_sizes(kind, left, right);
  }
  if (!folded && right_is_size) folded = fold_with_constant(kind, left, right);
  if (!folded && left_is_size) folded = fold_with_constant(kind, right, left);
  if (folded) return *folded;
  const bool compares = kind == Less || kind == LessEqual || kind == Equal;
  return make(kind, compares ? DType::Bool : left.dtype(), {left, right});
}

Expr operator-(const Expr& a) { return is_float(a.dtype()) ? make(Negate, a.dtype(), {a}) : 0 - a; }

Expr abs(const Expr& x) {
  return is_float(x.dtype()) ? call(MathFunction::Abs, x) : select(less(x, 0), -x, x);
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  const Expr yes = typed_like(then, otherwise);
  const Expr no = typed_like(otherwise, then);
  if (condition.dtype() != DType::Bool || yes.dtype() != no.dtype()) {
    fail("select needs a bool and two values of one type");
  }
  if (condition.as_size() != nullptr && condition->size.is_constant()) {
    return condition->size == 0 ? no : yes;
  }
  if (yes.as_size() != nullptr && no.as_size() != nullptr && yes->size == no->size) return yes;
  return make(Select, yes.dtype(), {condition, yes, no});
}

Expr cast(const Expr& value, DType dtype) {
  if (value->is_literal) return Expr::number(dtype, value->number);
  if (value.dtype() == dtype) return value;
  if (dtype == DType::Bool) return !equal(value, 0);
  const Size* size = value.as_size();
  if (size != nullptr && !is_float(dtype) && range_of(dtype).contains(size->range())) {
    return Expr::integer(dtype, *size);
  }
  return make(Cast, dtype, {value});
}

Expr bitcast(const Expr& value, DType dtype) {
  if (bytes_of(dtype) != bytes_of(value.dtype())) {
    fail("cannot reinterpret {} as {}", name_of(value.dtype()), name_of(dtype));
  }
  return dtype == value.dtype() ? value : make(Bitcast, dtype, {value});
}

Expr call(MathFunction function, const Expr& x) {
  if (!is_float(x.dtype())) fail("a math function cannot take {}", name_of(x.dtype()));
  return Expr(ExprNode{.kind = Call, .dtype = x.dtype(), .operands = {x}, .function = function});
}

Expr call(MathFunction function, const Expr& x, const Expr& y) {
  ExprNode node = *call(function, x).get();
  node.operands.push_back(cast(y, x.dtype()));
  return Expr(std::move(node));
}

Expr reduce(ExprKind combine, std::vector<Size> axes, const Expr& body) {
  std::erase(axes, 0);
  if (axes.empty()) return body;
  return Expr(ExprNode{.kind = Reduce,
                       .dtype = body.dtype(),
                       .operands = {body},
                       .combine = combine,
                       .axes = std::move(axes)});
}

Expr identity_of(ExprKind combine, DType dtype) {
  if (combine == Add || combine == Mul) return Expr::number(dtype, combine == Add ? 0 : 1);
  if (is_float(dtype)) return Expr::number(dtype, combine == Min ? INFINITY : -INFINITY);
  if (combine == Max) return Expr::integer(dtype, range_of(dtype).min);
  return Expr::integer(dtype, dtype == DType::U64 ? -1 : range_of(dtype).max);
}

Expr within(const Size& position, const Size& extent) {
  return less_equal(Expr(0), position) & less(position, extent);
}

void for_each_node(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit) {
  std::unordered_set<const ExprNode*> seen;
  const auto walk = [&](auto& self, const Expr& expr) -> void {
    if (!seen.insert(expr.get()).second) return;
    for (const Expr& operand : expr->operands) self(self, operand);
    visit(expr);
  };
  for (const Expr& root : roots) walk(walk, root);
}

Expr map_sizes(const Expr& root, const std::function<Size(const Size&)>& change) {
  std::unordered_map<const ExprNode*, Expr> rebuilt;
  for_each_node({&root, 1}, [&](const Expr& expr) {
    ExprNode node = *expr.get();
    node.size = change(node.size);
    bool is_changed = node.size != expr->size;
    for (Expr& operand : node.operands) {
      is_changed = is_changed || operand.get() != rebuilt.at(operand.get()).get();
      operand = rebuilt.at(operand.get());
    }
    rebuilt.emplace(expr.get(), is_changed ? Expr(std::move(node)) : expr);
  });
  return rebuilt.at(root.get());
}

}  // namespace tenon
