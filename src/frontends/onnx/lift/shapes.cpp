// Constants, shapes, and the operators that become views.
#include <algorithm>

#include "frontends/onnx/axes.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/scope.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Term constant(Call& node) {
  if (node.has("value_float")) return node.scalar(DType::F32, node.number("value_float"));
  if (node.has("value_floats")) return list_of(node, DType::F32, node.numbers("value_floats"));
  if (node.has("value_int")) return reshape(node.list({node.integer("value_int")}), {});
  if (node.has("value_ints")) return list_of(node, node.integers("value_ints"));
  if (node.has("value_string"))
    return reshape(list_of(node, std::vector{node.text("value_string")}), {});
  if (node.has("value_strings")) return list_of(node, node.texts("value_strings"));
  if (node.has("sparse_value")) return node.constant(node.tensor("sparse_value"));
  if (!node.has("value")) node.refuse_leftovers();
  return node.constant(node.tensor("value"));
}

Term constant_of_shape(Call& node) {
  const Term fill =
      node.has("value") ? node.constant(node.tensor("value")) : node.scalar(DType::F32, 0);
  return expand(reshape(fill, {}), node.sizes(node.input(), counts));
}

Term shape(Call& node) {
  const Term x = node.input();
  const auto position = [&](int64_t i) {
    return std::clamp(i < 0 ? i + x.rank() : i, {}, x.rank());
  };
  const int64_t start = position(node.integer("start", 0));
  return node.list(
      part(x.shape(), start, std::max(start, position(node.integer("end", x.rank())))));
}

/// Gives each 0 that means "copy" the input's size.
Shape copy_zeros(Call& node, Shape shape, const Shape& input) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Size& size = shape[axis];
    if (axis >= input.size()) {
      if (size == 0) fail("a 0 at position {} of the shape has no size to copy", axis);
    } else if (size == 0 || (size != input[axis] &&
                             !node.assume(either(non_zero(size), equals(input[axis], 0))))) {
      size = if_zero(size, input[axis], size);
    }
  }
  return shape;
}

Term lift_reshape(Call& node) {
  const Term x = node.input();
  const Shape asked = node.sizes(node.input(1), {-1, INT64_MAX});
  check_rank(std::ssize(asked));
  Shape shape = node.flag("allowzero") ? asked : copy_zeros(node, asked, x.shape());

  Size known = 1;
  Size inferred_count = 0;
  for (const Size& size : shape) {
    known *= if_negative(size, 1, size);
    inferred_count += if_negative(size, 1, 0);
  }
  node.require(at_most(inferred_count, 1), "the shape {} has more than one -1", asked);
  const Size inferred = floor_div(x.type().count(), known);
  for (Size& size : shape) size = max(if_negative(size, inferred, size), 0);
  node.require(equals(product(shape), x.type().count()), "cannot reshape {} to {}", x.type(),
               asked);
  return reshape(x, shape);
}

Term flatten(Call& node) {
  const Term x = node.input();
  int64_t axis = node.integer("axis", 1);
  if (axis != x.rank()) axis = normal_axis(axis, x.rank());
  return reshape(x, {product(part(x.shape(), 0, axis)), product(part(x.shape(), axis))});
}

/// For a Squeeze without axes.
bool is_squeezed(Call& node, const Term& x, int64_t axis) {
  constexpr int64_t ordinary_size = 1024;
  constexpr int64_t small_graph = 100;
  const Import& import = node.scope().import();
  // Each fork may double the rest of the graph.
  const int max_forks = std::ssize(import.file.proto().graph.nodes) <= small_graph ? 6 : 3;
  const Size is_one = if_zero(x.size(axis) - 1, 1, 0);
  if (const std::optional<int64_t> known = node.in_this_variant(is_one, ordinary_size))
    return *known != 0;
  if (node.has_answer() || import.forks < max_forks) return node.decide(non_zero(is_one));
  node.require(equals(is_one, 0),
               "too many ranks depend on data for axis {} of {} to be squeezed; name the axes",
               Size(axis), x.type());
  return false;
}

Term lift_squeeze(Call& node) {
  const Term x = node.input();
  if (node.optional_input(1) || !node.integers("axes", Ints()).empty()) {
    const Axes listed = Axes::read(node, 1, x.rank());
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      node.require(equals(listed.if_listed(axis, x.size(axis), 1), 1),
                   "cannot squeeze axis {} of {}", Size(axis), x.type());
    }
    return reshape(x, listed.remove_from(x.shape()));
  }
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (is_squeezed(node, x, axis)) axes.push_back(axis);
  }
  return squeeze(x, axes);
}

Term lift_unsqueeze(Call& node) {
  const Term x = node.input();
  const Shape axes = node.sizes_from(1, "axes", plausible_axes);
  return reshape(x, Axes(node, axes, x.rank() + std::ssize(axes)).insert_into(x.shape()));
}

Term lift_transpose(Call& node) {
  const Term x = node.input();
  Ints backwards = iota(0, x.rank());
  std::ranges::reverse(backwards);
  return transpose(x, node.integers("perm", backwards));
}

Term lift_expand(Call& node) {
  const Term x = node.input();
  return expand(x, broadcast_shape(node, x.type(), {x.dtype(), node.sizes(node.input(1), counts)}));
}

std::optional<int64_t> width_of_window(const Size& start, const Size& end) {
  const auto is_modest = [](const Size& size) {
    return Range{-max_dimension, max_dimension}.contains({size.constant(), size.constant()});
  };
  if (start.is_constant() || !is_modest(start) || !is_modest(end)) return std::nullopt;
  const Size width = end - start;
  return width.is_constant() && width.constant() >= 0 ? std::optional(width.constant())
                                                      : std::nullopt;
}

Term slice_axis(Call& node, const Term& x, int64_t axis, const Size& start, const Size& end,
                const Size& step) {
  node.require(non_zero(step), "a step is 0");
  const Size& size = x.size(axis);
  // Models write "to the end" as a huge number, which must not meet any arithmetic.
  const auto tamed = [](const Size& value) {
    return min(max(value, INT64_MIN / 4), INT64_MAX / 4);
  };
  const auto clamped = [&](const Size& given, const Size& low, const Size& high) {
    const Size position = tamed(given);
    if (position == INT64_MAX / 4) return high;
    if (position == INT64_MIN / 4) return min(low, high);
    return min(max(if_negative(position, position + size, position), low), high);
  };
  const Size stride = tamed(step);
  const Size last = if_negative(stride, size - 1, size);
  const Size first = clamped(start, 0, last);
  const Size stop = clamped(end, if_negative(stride, -1, 0), last);
  const Size distance = max(if_negative(stride, first - stop, stop - first), 0);
  Size count = max(ceil_div(distance, max(stride, -stride)), 0);
  // A window that moves, as with a loop's counter, is never longer than it was asked to be.
  if (const std::optional<int64_t> width = width_of_window(start, end); width && step == 1)
    count = min(count, *width);
  return slice(x, axis, first, count, stride);
}

Term lift_slice(Call& node) {
  Term x = node.input();
  const Shape starts = node.sizes_from(1, "starts");
  const Shape ends = node.sizes_from(2, "ends");
  const Axes axes = Axes::read(node, 3, x.rank(), iota(0, std::ssize(starts)));
  const Shape steps = node.optional_input(4) ? node.sizes(node.input(4)) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size() ||
      axes.count() != starts.size()) {
    fail("starts, ends, axes and steps differ in length");
  }
  const Shape start = axes.spread(starts, 0);
  const Shape end = axes.spread(ends, INT64_MAX);
  const Shape step = axes.spread(steps, 1);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes.if_listed(axis, 1, 0) == 0) continue;
    x = slice_axis(node, x, axis, start[axis], end[axis], step[axis]);
  }
  return x;
}

Terms split(Call& node) {
  const Term x = node.input();
  const int64_t axis = node.integer("axis", 0);
  const Size& total = x.size(axis);
  const auto count = static_cast<int64_t>(node.output_count());
  Shape sizes;
  if (node.has("split") || node.optional_input(1)) sizes = node.sizes_from(1, "split", counts);
  if (sizes.empty()) {
    const Size each = node.has("num_outputs") ? ceil_div(total, count) : floor_div(total, count);
    for (int64_t i = 0; i < count; ++i) sizes.push_back(max(min(each, total - each * i), 0));
  }
  if (std::ssize(sizes) != count || node.integer("num_outputs", count) != count) {
    fail("the number of parts is not the number of outputs, {}", count);
  }
  return split_into(node, x, axis, sizes);
}

Term tile(Call& node) {
  const Term x = node.input();
  const Shape repeats = node.sizes(node.input(1), counts);
  if (std::ssize(repeats) != x.rank()) fail("needs one count for each axis of {}", x.type().str());
  Shape spaced;
  Shape repeated;
  Shape result;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      spaced.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    if (repeats[axis] == 1 || x.size(axis) != 1) {
      spaced.push_back(x.size(axis));
      repeated.push_back(x.size(axis));
    }
    result.push_back(repeats[axis] * x.size(axis));
  }
  return reshape(expand(reshape(x, spaced), repeated), result);
}

Term range(Call& node) {
  node.ignore({"stash_type"});
  const DType dtype = node.input().dtype();
  const auto operand = [&](std::size_t i) {
    return cast(reshape(node.input(i), {}), arithmetic_type(dtype));
  };
  const Term start = operand(0);
  const Term delta = operand(2);
  Size count;
  if (is_float(dtype)) {
    const Term steps = cast(operand(1) - start, DType::F64) / cast(delta, DType::F64);
    count = node.size(cast(call("Ceil", steps), DType::I64));
  } else {
    const Size step = node.size(delta);
    node.require(non_zero(step), "the step is 0");
    const Size distance = node.size(operand(1)) - node.size(start);
    count = step == 1 ? distance : -floor_div(-distance, step);
  }
  Term values = cast(iota(node.builder(), max(count, 0)), start.dtype());
  if (scalar_in(delta) != 1) values = values * delta;
  return cast(scalar_in(start) == 0 ? values : values + start, dtype);
}

Term depth_to_space(Call& node) {
  const Term x = input_of_rank(node, 0, 4);
  const Size block = positive(node, "blocksize");
  const Size depth = floor_div(x.size(1), block * block);
  const Term pixels =
      node.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(x, {x.size(0), block, block, depth, x.size(2), x.size(3)}),
                      {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.size(0), depth, block, block, x.size(2), x.size(3)}),
                      {0, 1, 4, 2, 5, 3});
  return reshape(pixels, {x.size(0), depth, x.size(2) * block, x.size(3) * block});
}

Term space_to_depth(Call& node) {
  const Term x = input_of_rank(node, 0, 4);
  const Size block = positive(node, "blocksize");
  const Size height = floor_div(x.size(2), block);
  const Size width = floor_div(x.size(3), block);
  const bool channel_first = node.choice("mode", {"DCR", "CRD"}) == "CRD";
  const Term blocks = transpose(reshape(x, {x.size(0), x.size(1), height, block, width, block}),
                                channel_first ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
  return reshape(blocks, {x.size(0), x.size(1) * block * block, height, width});
}

}  // namespace

void add_shape_lifters(Lifters& lifters) {
  lifters.add("Constant", constant);
  lifters.add("ConstantOfShape", constant_of_shape);
  lifters.add("Shape", shape);
  lifters.add("Size",
              [](Call& node) { return reshape(node.list({node.input().type().count()}), {}); });
  lifters.add("Range", range);
  lifters.add("Reshape", lift_reshape);
  lifters.add("Flatten", flatten);
  lifters.add("Squeeze", lift_squeeze);
  lifters.add("Unsqueeze", lift_unsqueeze);
  lifters.add("Transpose", lift_transpose);
  lifters.add("Expand", lift_expand);
  lifters.add("Slice", lift_slice);
  lifters.add("Split", split);
  lifters.add("Tile", tile);
  lifters.add("DepthToSpace", depth_to_space);
  lifters.add("SpaceToDepth", space_to_depth);
}

}  // namespace tenon::onnx
