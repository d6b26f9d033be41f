// Padding, gathering, scattering and masking by position.
#include "frontends/onnx/axes.h"
#include "frontends/onnx/lift/concat.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// For operators that differ from Tenon's only in that the axis may be negative.
Term along_axis(Call& node, std::string_view op) {
  const int64_t axis = normal_axis(node.integer("axis", 0), node.input().rank());
  return call(op, node.inputs(), {{"axis", Size(axis)}});
}

/// Input 1, whose last axis holds coordinates. Their number decides a rank.
Term coordinates_input(Call& node) {
  const Term indices = node.input(1);
  if (indices.rank() == 0) return indices;
  return reshape(indices,
                 concatenated(part(indices.shape(), 0, -1), {node.fixed_length(indices.size(-1))}));
}

Term gather_at(Call& node) {
  return call("GatherND", {node.input(), coordinates_input(node)},
              {{"batch_dims", Size(node.integer("batch_dims", 0))}});
}

/// For the reduction "mean", the old element counts as one of the values, and integers round down.
Term lift_scatter(Call& node, std::string_view op, const Term& indices, const Attributes& fixed) {
  const auto write = [&](const Term& data, const Term& updates, Text reduction) {
    Attributes attributes = fixed;
    attributes.set("reduction", std::string(reduction));
    return call(op, {data, indices, updates}, attributes);
  };
  const Term data = node.input(0);
  const Term updates = node.input(2);
  const Text reduction = node.text("reduction", "none");
  if (reduction != "mean") return write(data, updates, reduction);

  const bool is_real = is_float(data.dtype());
  const Term one = node.scalar(is_real ? DType::F64 : DType::I64, 1);
  const Term sum = write(cast(data, one.dtype()), cast(updates, one.dtype()), "add");
  const Term count = write(expand(one, data.shape()), expand(one, updates.shape()), "add");
  return cast((is_real ? sum : sum - call("Mod", {sum, count})) / count, data.dtype());
}

Term scatter_elements(Call& node) {
  const int64_t axis = normal_axis(node.integer("axis", 0), node.input().rank());
  return lift_scatter(node, "ScatterElements", node.input(1), {{"axis", Size(axis)}});
}

Term pad(Call& node) {
  const Term x = node.input();
  const Shape pads = node.sizes_from(1, "pads");
  const Axes axes = Axes::read(node, 3, x.rank(), iota(0, x.rank()));
  if (pads.size() != 2 * axes.count()) fail("needs two pads for each axis");
  Shape before = axes.spread(pads, 0);
  Shape after = axes.spread(part(pads, std::ssize(pads) / 2), 0);
  const Term fill = node.optional_input(2).value_or(x.scalar(node.number("value", 0)));
  const Text mode = node.choice("mode", {"constant", "edge", "reflect", "wrap"});

  // A negative pad crops, and does so before the other side borrows any elements.
  Term cropped = x;
  for (int64_t axis = 0; mode != "constant" && axis < x.rank(); ++axis) {
    const Size start = max(-before[axis], 0);
    cropped = slice(cropped, axis, start, x.size(axis) - start - max(-after[axis], 0));
    before[axis] = max(before[axis], 0);
    after[axis] = max(after[axis], 0);
  }
  if (before == Shape(x.rank(), 0) && after == before) return cropped;
  return call("Pad", {cropped, reshape(fill, {})},
              {{"before", before}, {"after", after}, {"mode", std::string(mode)}});
}

/// A ScatterND over the axes up to the sequence axis.
Term tensor_scatter(Call& node) {
  const Term cache = node.input(0);
  const Term update = node.input(1);
  const int64_t axis = normal_axis(node.integer("axis", -2), cache.rank());
  if (axis == 0 || update.rank() != cache.rank()) {
    fail("cannot write {} into {} along axis {}", update.type().str(), cache.type().str(), axis);
  }
  // Each coordinate is weighted by a unit vector, so that they fuse into one step.
  const auto coordinate = [&](const Term& values, int64_t position) {
    Shape unit(axis + 1, 0);
    unit[position] = 1;
    return values * node.list(unit);
  };
  Term row = positions(node, update.size(axis), axis, axis + 2);
  if (const std::optional<Term> start = node.optional_input(2)) {
    row = row + along(reshape(*start, {update.size(0)}), 0, axis + 2);
  }
  if (node.choice("mode", {"linear", "circular"}) == "circular") {
    row = call("Mod", {row, row.scalar(cache.size(axis))});
  } else {
    row = where(less(row, row.scalar(0)), row - row.scalar(cache.size(axis)), row);  // never wraps
  }
  Term indices = coordinate(row, axis);
  for (int64_t i = 0; i < axis; ++i) {
    node.require(equals(update.size(i), cache.size(i)), "cannot write {} into {}", update.type(),
                 cache.type());
    indices = indices + coordinate(positions(node, update.size(i), i, axis + 2), i);
  }
  return call("ScatterND", {cache, indices, update});
}

Term center_crop_pad(Call& node) {
  Term x = node.input();
  const Shape sizes = node.sizes(node.input(1), {0, max_dimension});
  const Ints axes = node.integers("axes", iota(0, x.rank()));
  if (sizes.size() != normal_axes(axes, x.rank()).size()) fail("needs a size for each axis");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size growth = sizes[i] - x.size(axes[i]);
    const Size before = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    x = pad_axis(x, axes[i], before, growth - before);
  }
  return x;
}

/// Column minus row, for each element of the last two axes.
Term diagonal_numbers(Call& node, const Term& x) {
  return positions(node, x.size(-1)) - positions(node, x.size(-2), 0, 2);
}

Term trilu(Call& node) {
  const Term x = node.input();
  const Term diagonal = diagonal_numbers(node, x);
  const Term k = reshape(node.optional_input(1).value_or(diagonal.scalar(0)), {});
  return masked(node.flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k), x);
}

Term eye_like(Call& node) {
  const Term x = input_of_rank(node, 0, 2);
  const Term diagonal = diagonal_numbers(node, x);
  return cast(equal(diagonal, diagonal.scalar(Size(node.integer("k", 0)))),
              node.dtype("dtype", x.dtype()));
}

Term one_hot(Call& node) {
  const Size depth = node.size(cast(node.input(1), DType::I64), counts);
  const Term values = with_shape(node, "values", node.input(2), {2});
  const int64_t axis = node.integer("axis", -1);
  Term index = unsqueeze(cast(node.input(), DType::I64), {axis});
  if (node.opset() >= 11) index = where(below_zero(index), index + index.scalar(depth), index);
  return where(equal(index, positions(node, depth, axis, index.rank())), item(values, 1),
               item(values, 0));
}

Term reverse_sequence(Call& node) {
  const Term x = node.input();
  const int64_t time_axis = node.integer("time_axis", 0);
  const int64_t batch_axis = node.integer("batch_axis", 1);
  if (normal_axes({time_axis, batch_axis}, x.rank()) != Ints{0, 1}) {
    fail("time_axis and batch_axis must be the first two axes");
  }
  const Term lengths =
      along(sequence_lengths(node, node.input(1), x.size(batch_axis), x.size(time_axis)),
            batch_axis, x.rank());
  const Term time = positions(node, x.size(time_axis), time_axis, x.rank());
  const Term source = where(less(time, lengths), lengths - time - 1, time);
  return gather_elements(x, expand(source, x.shape()), time_axis);
}

}  // namespace

void add_indexing_lifters(Lifters& lifters) {
  lifters.add("GatherND", gather_at);
  lifters.add("Concat", lift_concat);
  lifters.add("Gather", [](Call& node) { return along_axis(node, "Gather"); });
  lifters.add("GatherElements", [](Call& node) { return along_axis(node, "GatherElements"); });
  lifters.add("Scatter", scatter_elements);
  lifters.add("ScatterElements", scatter_elements);
  lifters.add("TensorScatter", tensor_scatter);
  lifters.add("ScatterND", [](Call& node) {
    return lift_scatter(node, "ScatterND", coordinates_input(node), {});
  });
  lifters.add("Pad", pad);
  lifters.add("CenterCropPad", center_crop_pad);
  lifters.add("Trilu", trilu);
  lifters.add("EyeLike", eye_like);
  lifters.add("OneHot", one_hot);
  lifters.add("ReverseSequence", reverse_sequence);
}

}  // namespace tenon::onnx
