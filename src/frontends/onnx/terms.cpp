#include "frontends/onnx/terms.h"

#include "frontends/onnx/scope.h"
#include "ir/editing.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon::onnx {
namespace {

/// Of a constant list of integers or strings, if a table over it would not be much longer.
std::optional<Range> dense_range_of(const Term& keys) {
  constexpr int64_t most_slots_for_a_key = 2;
  constexpr int64_t free_slots = 1024;
  const Tensor* list = constant_in(viewed_source(keys.value()));
  if (list == nullptr || keys.size(1) != 1 || keys.size(0) != list->size() || list->size() == 0 ||
      (list->dtype() != DType::I64 && list->dtype() != DType::StringId)) {
    return std::nullopt;
  }
  Range range{INT64_MAX, INT64_MIN};
  for (int64_t i = 0; i < list->size(); ++i)
    range = {std::min(range.min, integer_at(*list, i)), std::max(range.max, integer_at(*list, i))};
  const bool is_dense = range.min > INT32_MIN && range.max < INT32_MAX &&
                        range.max - range.min < most_slots_for_a_key * list->size() + free_slots;
  return is_dense ? std::optional(range) : std::nullopt;
}

}  // namespace

Term positions(Call& node, const Size& count, int64_t axis, int64_t rank) {
  return along(iota(node.builder(), count), axis, rank);
}

Terms split_into(Call& node, const Term& x, int64_t axis, const Shape& sizes) {
  Terms parts;
  Size start = 0;
  for (const Size& size : sizes) {
    parts.push_back(slice(x, axis, start, size));
    start += size;
  }
  node.require(equals(start, x.size(axis)), "cannot split {} into {}", x.size(axis), sizes);
  return parts;
}

Term numpy_matmul(const Term& a, const Term& b) {
  const Term product =
      matmul(a.rank() == 1 ? unsqueeze(a, {0}) : a, b.rank() == 1 ? unsqueeze(b, {1}) : b);
  Ints added;
  if (a.rank() == 1) added.push_back(-2);
  if (b.rank() == 1) added.push_back(-1);
  return squeeze(product, added);
}

Size count_true(Call& node, const Term& flags) {
  return node.size(total(cast(flags, DType::I64), iota(0, flags.rank())), counts);
}

Term true_positions(Call& node, const Term& flags) {
  return tenon::true_positions(flags, count_true(node, flags));
}

Term look_up(const Term& queries, const Term& keys, const Term& values, const Term& otherwise) {
  if ((queries.dtype() == DType::StringId) != (keys.dtype() == DType::StringId)) {
    fail("cannot look up {} among {}", name_of(queries.dtype()), name_of(keys.dtype()));
  }
  if (const std::optional<Range> range = dense_range_of(keys);
      range && !is_float(queries.dtype())) {
    // Entry 0 stands for all that are too low, and the last for all that are too high.
    const auto slot = [&](const Term& x) {
      const Term number = flat(cast(as_comparable(x), DType::I64));
      const Term low = number.scalar(Size(range->min - 1));
      return clamp(number, low, number.scalar(Size(range->max + 1))) - low;
    };
    const Term blank = expand(reshape(otherwise, {1}), {range->max - range->min + 3});
    return gather(scatter(blank, slot(keys), values), slot(queries));
  }
  // The sort is stable, and the search finds the first of equal rows.
  const Term rows = as_sortable(as_comparable(reversed(keys)));
  const Term order = call("RowOrder", rows);
  const Term found = call("FindRows", {as_sortable(as_comparable(queries)), gather(rows, order)});
  return gather(concat({gather(reversed(values), order), reshape(otherwise, {1})}, 0), found);
}

Term list_of(Call& node, const std::vector<Text>& values) {
  StringPool& strings = node.scope().import().file.strings();
  return node.constant(strings.encode(TensorView::of(values.data(), {std::ssize(values)})));
}

Term list_of(Call& node, DType dtype, const std::vector<double>& values) {
  const Tensor tensor(dtype, {std::ssize(values)});
  for (int64_t i = 0; i < tensor.size(); ++i) set_number(tensor, i, values[i]);
  return node.constant(tensor);
}

Term list_of(Call& node, const Ints& values) { return node.list(shape_of(values)); }

Term input_of_rank(Call& node, std::size_t i, int64_t rank) {
  const Term x = node.input(i);
  if (x.rank() != rank) fail("input {} is {}; it should have rank {}", i, x.type().str(), rank);
  return x;
}

std::optional<Term> non_empty_input(Call& node, std::size_t i) {
  const std::optional<Term> x = node.optional_input(i);
  return x && x->type().count() == 0 ? std::nullopt : x;
}

Term plus_input(Call& node, const Term& x, std::size_t i) {
  const std::optional<Term> addend = node.optional_input(i);
  return addend ? x + *addend : x;
}

Term with_shape(Call& node, std::string_view name, const Term& x, const Shape& shape) {
  for (std::size_t axis = 0; axis < std::max(shape.size(), x.shape().size()); ++axis) {
    const bool ranks_agree = x.shape().size() == shape.size();
    node.require(ranks_agree ? equals(x.shape()[axis], shape[axis]) : Condition{1},
                 "{} is {}; it should have the shape {}", name, x.type(), shape);
  }
  return reshape(x, shape);
}

Term sequence_lengths(Call& node, const Term& given, const Size& batch, const Size& longest) {
  const Term lengths = cast(with_shape(node, "sequence_lens", given, {batch}), DType::I64);
  node.require(equals(count_true(node, !is_within(lengths, longest + 1)), 0),
               "sequence_lens must be from 0 to {}", longest);
  return lengths;
}

Shape broadcast_shape(Call& node, const Type& a, const Type& b) {
  Inference inference(node.builder().region().yield());  // any node will do: it is not read
  Shape shape = inference.broadcast(a.shape, b.shape, a, b);
  for (const Check& check : inference.checks) node.builder().require(check);
  return shape;
}

int64_t positive(Call& node, Text name, std::optional<int64_t> fallback) {
  const int64_t value = node.integer(name, fallback);
  if (value < 1) fail("attribute {} must be positive, not {}", name, value);
  return value;
}

Shape per_axis(Call& node, Text name, std::size_t count, std::optional<int64_t> fallback) {
  const Ints values = fallback ? node.integers(name, Ints(count, *fallback)) : node.integers(name);
  if (values.size() != count) fail("attribute {} should have {} values", name, count);
  return shape_of(values);
}

Term cumulate(const Term& x, std::string combine, bool exclusive, bool reverse) {
  // Integers wrap, so the widest type gives the low bits of every other.
  const Term wide = integers.contains(x.dtype()) ? cast(x, DType::I64) : widened(x);
  return cast(call("Cumulate", {wide},
                   {{"combine", std::move(combine)},
                    {"exclusive", Size(exclusive ? 1 : 0)},
                    {"reverse", Size(reverse ? 1 : 0)}}),
              x.dtype());
}

}  // namespace tenon::onnx
