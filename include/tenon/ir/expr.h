// Scalar expressions: how an operator says what one element of its result is.
//
// An Expr is an immutable, typed tree that only `codegen` lowers. A literal takes the type of the
// operand beside it. Integer arithmetic on sizes folds as the tree is built, so the same definition
// also does the shape arithmetic of inference.
#pragma once

#include <concepts>

#include "tenon/support/math_function.h"
#include "tenon/support/shape.h"

namespace tenon {

enum class ExprKind : std::uint8_t {
  Number,       // a float constant, or a literal that has no type yet
  Integer,      // a size: a constant, symbols or loop axes
  Load,         // operands: an offset to add to `size`, and a guard; zero where the guard is false
  Accumulator,  // the element that a kernel family has just computed
  Add,
  Sub,
  Mul,
  Div,  // integers truncate; dividing one by zero gives zero
  Rem,  // takes the sign of the dividend
  Min,  // both propagate NaN
  Max,
  Negate,
  Less,
  LessEqual,
  Equal,
  And,  // bitwise on integers
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  Select,
  Cast,
  Bitcast,
  Call,
  Reduce,  // folds its operand with `combine` over `axes`
  Checked  // its operand as an index below `size`; anything out of range fails the run
};

struct ExprNode;

class Expr {
 public:
  Expr(double literal);
  template <std::integral T>
  Expr(T literal) : Expr(static_cast<double>(literal)) {}
  Expr(const Size& size) : Expr(integer(DType::I64, size)) {}
  explicit Expr(ExprNode node);

  static Expr number(DType dtype, double value);
  static Expr integer(DType dtype, const Size& value);
  /// A value of which only the type is known.
  static Expr opaque(DType dtype);

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode* get() const { return node_.get(); }
  DType dtype() const;
  /// Null unless the expression has folded to a size.
  const Size* as_size() const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  ExprKind kind = ExprKind::Number;
  DType dtype = DType::F64;
  std::vector<Expr> operands;
  double number = 0;
  bool is_literal = false;
  Size size;
  int slot = 0;  ///< which operand a Load reads, or which message a Checked fails with
  MathFunction function = MathFunction::Sqrt;
  ExprKind combine = ExprKind::Add;
  std::vector<Size> axes;
  AxisSet free_axes = 0;  ///< the loop axes that the value depends on
};

inline DType Expr::dtype() const { return node_->dtype; }
inline const Size* Expr::as_size() const {
  return node_->kind == ExprKind::Integer ? &node_->size : nullptr;
}

/// Any of the kinds from Add to ShiftRight, except Negate.
Expr binary(ExprKind kind, const Expr& a, const Expr& b);

inline Expr operator+(const Expr& a, const Expr& b) { return binary(ExprKind::Add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return binary(ExprKind::Sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return binary(ExprKind::Mul, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return binary(ExprKind::Div, a, b); }
inline Expr operator%(const Expr& a, const Expr& b) { return binary(ExprKind::Rem, a, b); }
inline Expr operator&(const Expr& a, const Expr& b) { return binary(ExprKind::And, a, b); }
inline Expr operator|(const Expr& a, const Expr& b) { return binary(ExprKind::Or, a, b); }
inline Expr operator^(const Expr& a, const Expr& b) { return binary(ExprKind::Xor, a, b); }
inline Expr min(const Expr& a, const Expr& b) { return binary(ExprKind::Min, a, b); }
inline Expr max(const Expr& a, const Expr& b) { return binary(ExprKind::Max, a, b); }
inline Expr less(const Expr& a, const Expr& b) { return binary(ExprKind::Less, a, b); }
inline Expr less_equal(const Expr& a, const Expr& b) { return binary(ExprKind::LessEqual, a, b); }
inline Expr equal(const Expr& a, const Expr& b) { return binary(ExprKind::Equal, a, b); }
inline Expr operator!(const Expr& a) { return a ^ 1; }
Expr operator-(const Expr& a);

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
/// Floats saturate on their way to integers, and NaN gives zero.
Expr cast(const Expr& value, DType dtype);
Expr bitcast(const Expr& value, DType dtype);
Expr call(MathFunction function, const Expr& x);
Expr call(MathFunction function, const Expr& x, const Expr& y);
inline Expr sqrt(const Expr& x) { return call(MathFunction::Sqrt, x); }
inline Expr exp(const Expr& x) { return call(MathFunction::Exp, x); }
inline Expr log(const Expr& x) { return call(MathFunction::Log, x); }
inline Expr tanh(const Expr& x) { return call(MathFunction::Tanh, x); }
inline Expr erf(const Expr& x) { return call(MathFunction::Erf, x); }
inline Expr sigmoid(const Expr& x) { return call(MathFunction::Sigmoid, x); }
inline Expr floor(const Expr& x) { return call(MathFunction::Floor, x); }
Expr abs(const Expr& x);
inline Expr is_nan(const Expr& x) { return !equal(x, x); }

/// Entries of `axes` that are 0 stand for an axis of one element, and are dropped.
Expr reduce(ExprKind combine, std::vector<Size> axes, const Expr& body);
inline Expr sum(std::vector<Size> axes, const Expr& body) {
  return reduce(ExprKind::Add, std::move(axes), body);
}
/// The result of reducing nothing.
Expr identity_of(ExprKind combine, DType dtype);

/// Whether `0 <= position < extent`.
Expr within(const Size& position, const Size& extent);

/// Calls `visit` once for each node that `roots` reach, operands first.
void for_each_node(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit);
/// Rebuilds `root` with `change` applied to every size in it, other than a reduction's axes. Parts
/// that do not change stay the same nodes.
Expr map_sizes(const Expr& root, const std::function<Size(const Size&)>& change);

}  // namespace tenon
