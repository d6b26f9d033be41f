// The small formulas that many lifters share, beyond those of ops/formulas.h.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// The values that a number of things can have.
inline constexpr Range counts{0, INT64_MAX};

/// In a type that the host kernels can order.
inline Term as_sortable(const Term& x) {
  if (x.dtype() == DType::StringId) return call("RankStrings", x);
  return is_float(x.dtype()) || x.dtype() == DType::U64 ? widened(x) : cast(x, DType::I64);
}
/// Strings as integers that are equal where they are. Anything else stays as it is.
inline Term as_comparable(const Term& x) {
  return x.dtype() == DType::StringId ? call("BitCast", {x}, {{"to", DType::I64}}) : x;
}

/// 0 to below `count`, shaped to broadcast along `axis` of a tensor of `rank`.
Term positions(Call& node, const Size& count, int64_t axis = 0, int64_t rank = 1);
/// Cuts `axis` into parts of these sizes, which must add up to it.
Terms split_into(Call& node, const Term& x, int64_t axis, const Shape& sizes);
/// As in NumPy, a vector is a matrix whose extra axis the result drops again.
Term numpy_matmul(const Term& a, const Term& b);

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
