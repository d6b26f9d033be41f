// Algebra that builds graph: `x * sigmoid + 1` adds a Mul, a Constant and an Add. The importer,
// decompositions and rules all write their formulas this way. A view or cast that would change
// nothing adds no node.
#pragma once

#include "tenon/ir/builder.h"

namespace tenon {

/// A value, with the builder that nodes derived from it are added to.
class Term {
 public:
  Term(Builder& builder, Value* value) : builder_(&builder), value_(value) {}

  operator Value*() const { return value_; }
  Value* value() const { return value_; }
  Builder& builder() const { return *builder_; }

  const Type& type() const { return value_->type; }
  DType dtype() const { return value_->dtype(); }
  const Shape& shape() const { return value_->shape(); }
  int64_t rank() const { return value_->rank(); }
  /// A negative axis counts from the back.
  const Size& size(int64_t axis) const { return shape()[normal_axis(axis, rank())]; }

  /// Another value on the same builder.
  Term term(Value* value) const { return {*builder_, value}; }
  /// A scalar of this term's type.
  Term scalar(double value) const { return term(builder_->scalar(dtype(), value)); }
  Term scalar(const Size& value) const;

 private:
  Builder* builder_;
  Value* value_;
};

Term call(std::string_view op, const std::vector<Term>& inputs, Attributes attributes = {});
inline Term call(std::string_view op, const Term& x) { return call(op, std::vector{x}); }

inline Term operator+(const Term& a, const Term& b) { return call("Add", {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return call("Sub", {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return call("Mul", {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return call("Div", {a, b}); }
inline Term operator+(const Term& a, double b) { return a + a.scalar(b); }
inline Term operator-(const Term& a, double b) { return a - a.scalar(b); }
inline Term operator*(const Term& a, double b) { return b == 1 ? a : a * a.scalar(b); }
inline Term operator/(const Term& a, double b) { return b == 1 ? a : a / a.scalar(b); }
inline Term operator-(double a, const Term& b) { return b.scalar(a) - b; }
inline Term operator/(double a, const Term& b) { return b.scalar(a) / b; }
inline Term operator-(const Term& a) { return call("Neg", a); }
inline Term operator!(const Term& a) { return call("Not", a); }
inline Term operator&(const Term& a, const Term& b) { return call("And", {a, b}); }
inline Term operator|(const Term& a, const Term& b) { return call("Or", {a, b}); }
inline Term min(const Term& a, const Term& b) { return call("Min", {a, b}); }
inline Term max(const Term& a, const Term& b) { return call("Max", {a, b}); }
inline Term less(const Term& a, const Term& b) { return call("Less", {a, b}); }
inline Term less_equal(const Term& a, const Term& b) { return call("LessOrEqual", {a, b}); }
inline Term equal(const Term& a, const Term& b) { return call("Equal", {a, b}); }
inline Term where(const Term& condition, const Term& then, const Term& otherwise) {
  return call("Where", {condition, then, otherwise});
}
inline Term matmul(const Term& a, const Term& b) { return call("MatMul", {a, b}); }

Term cast(const Term& x, DType dtype);
/// `op` is a reduction, or anything else whose only attribute is `axes`. They may be in any order
/// and negative.
Term reduce(std::string_view op, const Term& x, const Ints& axes);

Term reshape(const Term& x, const Shape& shape);
Term squeeze(const Term& x, const Ints& axes);
/// The axes are positions in the result.
Term unsqueeze(const Term& x, const Ints& axes);
/// Adds leading axes of size 1.
Term with_rank(const Term& x, int64_t rank);
Term transpose(const Term& x, const Ints& permutation);
Term move_axis(const Term& x, int64_t from, int64_t to);
Term expand(const Term& x, const Shape& shape);
Term slice(const Term& x, int64_t axis, const Size& start, const Size& count, const Size& step = 1);
Term concat(const std::vector<Term>& parts, int64_t axis);
/// The int64 values from 0 to below `count`.
Term iota(Builder& builder, const Size& count);

/// Wrapped and sorted. Refuses an axis that is given twice.
Ints normal_axes(const Ints& axes, int64_t rank);

}  // namespace tenon
