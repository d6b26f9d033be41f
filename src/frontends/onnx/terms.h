// The small formulas that many lifters share.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// The values that a number of things can have.
inline constexpr Range counts{0, INT64_MAX};

/// In the type in which arithmetic on it is done.
inline Term widened(const Term& x) { return cast(x, arithmetic_type(x.dtype())); }
/// The same, with f64 for integers.
inline Term as_float(const Term& x) {
  return is_float(x.dtype()) ? widened(x) : cast(x, DType::F64);
}
/// In a type that the host kernels can order.
inline Term as_sortable(const Term& x) {
  if (x.dtype() == DType::StringId) return call("RankStrings", x);
  return is_float(x.dtype()) || x.dtype() == DType::U64 ? widened(x) : cast(x, DType::I64);
}
/// Strings as integers that are equal where they are. Anything else stays as it is.
inline Term as_comparable(const Term& x) {
  return x.dtype() == DType::StringId ? call("BitCast", {x}, {{"to", DType::I64}}) : x;
}
inline Term flat(const Term& x) { return reshape(x, {x.type().count()}); }
/// Along the first axis.
inline Term reversed(const Term& x) { return slice(x, 0, x.size(0) - 1, x.size(0), -1); }
inline Term clamp(const Term& x, const Term& low, const Term& high) {
  return min(max(x, low), high);
}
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
/// 0 to below `count`, shaped in the same way.
Term positions(Call& node, const Size& count, int64_t axis = 0, int64_t rank = 1);
/// What lies at `position` on `axis`, without that axis.
Term item(const Term& x, const Size& position, int64_t axis = 0);
/// Cuts `axis` into parts of these sizes, which must add up to it.
Terms split_into(Call& node, const Term& x, int64_t axis, const Shape& sizes);
/// Joins the terms along a new axis.
Term stack(const Terms& terms, int64_t axis);
Term gather(const Term& x, const Term& indices, int64_t axis = 0);
Term gather_elements(const Term& x, const Term& indices, int64_t axis);
/// `data`, with `updates` written at `indices` along `axis`.
Term scatter(const Term& data, const Term& indices, const Term& updates, int64_t axis = 0,
             std::string reduction = "none");
/// Shows each entry of `axis` `times` times in a row.
Term repeat_each(const Term& x, int64_t axis, const Size& times);
/// As in NumPy, a vector is a matrix whose extra axis the result drops again.
Term numpy_matmul(const Term& a, const Term& b);
/// Adds zeros to one axis. A negative amount crops it.
Term pad_axis(const Term& x, int64_t axis, const Size& before, const Size& after);

/// How many of the booleans are true.
Size count_true(Call& node, const Term& flags);
/// Where a list of booleans is true.
Term true_positions(Call& node, const Term& flags);
/// For each row of `queries`, the entry of `values` for the last row of `keys` that equals it, or
/// `otherwise`.
Term look_up(const Term& queries, const Term& keys, const Term& values, const Term& otherwise);

/// A constant list.
Term list_of(Call& node, DType dtype, const std::vector<double>& values);
Term list_of(Call& node, const Ints& values);
Term list_of(Call& node, const std::vector<Text>& values);
void require_rank(const Term& x, int64_t rank);
/// Input `i`, which must have `rank`.
Term input_of_rank(Call& node, std::size_t i, int64_t rank);
/// Nothing if input `i` is left out or empty.
std::optional<Term> non_empty_input(Call& node, std::size_t i);
/// `x` plus input `i`, if that is there.
Term plus_input(Call& node, const Term& x, std::size_t i);
/// Requires `x` to have `shape`, and returns it with those very sizes.
Term with_shape(Call& node, std::string_view name, const Term& x, const Shape& shape);
/// The input `sequence_lens`, which has a length of up to `longest` for each of `batch`.
Term sequence_lengths(Call& node, const Term& given, const Size& batch, const Size& longest);
/// The shape to which both broadcast, which they must.
Shape broadcast_shape(Call& node, const Type& a, const Type& b);
/// An integer attribute that must be at least 1.
int64_t positive(Call& node, Text name, std::optional<int64_t> fallback = {});
/// An attribute that lists `count` integers. Without a fallback for each, it is required.
Shape per_axis(Call& node, Text name, std::size_t count, std::optional<int64_t> fallback = {});

/// Sums, products or log-sum-exps of the prefixes along axis 1 of [outer, length, inner].
Term cumulate(const Term& x, std::string combine, bool exclusive = false, bool reverse = false);

}  // namespace tenon::onnx
