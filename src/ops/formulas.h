// The small formulas that decompositions and front ends share.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

using Terms = std::vector<Term>;

Terms terms_of(Builder& builder, const std::vector<Value*>& values);
void set_results(Region& region, const Terms& results);
void require_rank(const Term& x, int64_t rank);

/// In the type in which arithmetic on it is done.
inline Term widened(const Term& x) { return cast(x, arithmetic_type(x.dtype())); }
/// The same, with f64 for integers.
inline Term as_float(const Term& x) {
  return is_float(x.dtype()) ? widened(x) : cast(x, DType::F64);
}
inline Term flat(const Term& x) { return reshape(x, {x.type().count()}); }
inline Term reversed(const Term& x, int64_t axis = 0) {
  return slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
}
inline Term clamp(const Term& x, const Term& low, const Term& high) {
  return min(max(x, low), high);
}
inline Term magnitude(const Term& x) { return call("Abs", x); }
inline Term is_zero(const Term& x) { return equal(x, x.scalar(0)); }
inline Term below_zero(const Term& x) { return less(x, x.scalar(0)); }
/// Zero where `condition` is false.
inline Term masked(const Term& condition, const Term& x) {
  return where(condition, x, x.scalar(0));
}
/// Whether `0 <= position < extent`.
inline Term is_within(const Term& position, const Size& extent) {
  return less_equal(position.scalar(0), position) & less(position, position.scalar(extent));
}
inline Term total(const Term& x, const Ints& axes) { return reduce("ReduceSum", x, axes); }

/// Joins the terms with a binary operator, from the left.
Term fold(std::string_view op, const Terms& terms);
/// Shapes a list to broadcast along `axis` of a tensor of `rank`.
Term along(const Term& list, int64_t axis, int64_t rank);
/// What lies at `position` on `axis`, without that axis.
Term item(const Term& x, const Size& position, int64_t axis = 0);
/// Joins the terms along a new axis.
Term stack(const Terms& terms, int64_t axis);
Term gather(const Term& x, const Term& indices, int64_t axis = 0);
Term gather_elements(const Term& x, const Term& indices, int64_t axis);
/// `data`, with `updates` written at `indices` along `axis`.
Term scatter(const Term& data, const Term& indices, const Term& updates, int64_t axis = 0,
             std::string reduction = "none");
/// `data`, with `updates` written at coordinates on its leading axes.
inline Term scatter_at(const Term& data, const Term& coordinates, const Term& updates) {
  return call("ScatterND", {data, coordinates, updates});
}
/// Of a list of i64, up to and with each entry.
Term running_total(const Term& list);
/// Of the first `count` entries of a list that are true.
inline Term true_positions(const Term& flags, const Size& count) {
  return call("TruePositions", {flags}, {{"count", count}});
}
/// A new symbol for the one integer in `x`.
Size read_size(const Term& x, std::string_view name);
/// Shows each entry of `axis` `times` times in a row.
Term repeat_each(const Term& x, int64_t axis, const Size& times);
/// Adds zeros to one axis. A negative amount crops it.
Term pad_axis(const Term& x, int64_t axis, const Size& before, const Size& after);

}  // namespace tenon
