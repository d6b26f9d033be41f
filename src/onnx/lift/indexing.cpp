// Joining, padding, gathering and scattering.
#include "onnx/lifters.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// For operators that differ from Tenon's only in that the axis may be negative.
Term along_axis(Call& node, std::string_view op, Attributes attributes = {}) {
  attributes.set("axis", Size(normal_axis(node.integer("axis", 0), node.input().rank())));
  return call(op, node.inputs(), std::move(attributes));
}

Term scatter_elements(Call& node) {
  return along_axis(node, "ScatterElements",
                    {{"reduction", std::string(node.text("reduction", "none"))}});
}

Term pad(Call& node) {
  const Term x = node.input();
  const Shape pads = node.sizes_from(1, "pads").value_or(Shape());
  const Ints axes = node.integers_from(3, "axes").value_or(iota(0, x.rank()));
  if (pads.size() != 2 * normal_axes(axes, x.rank()).size()) fail("needs two pads for each axis");
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[normal_axis(axes[i], x.rank())] = pads[i];
    after[normal_axis(axes[i], x.rank())] = pads[axes.size() + i];
  }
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
  const Shape outer = concatenated(part(update.shape(), 0, axis + 1), {1});
  const auto along = [&](const Term& list, int64_t position) {
    Shape shape(outer.size(), 1);
    shape[position] = list.size(0);
    return reshape(list, shape);
  };
  // Each coordinate is weighted by a unit vector, so that they fuse into one step.
  const auto coordinate = [&](const Term& values, int64_t position) {
    Shape unit(axis + 1, 0);
    unit[position] = 1;
    return values * node.list(unit);
  };
  Term row = along(iota(node.builder(), update.size(axis)), axis);
  if (const std::optional<Term> start = node.optional_input(2)) {
    row = row + along(reshape(*start, {update.size(0)}), 0);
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
    indices = indices + coordinate(along(iota(node.builder(), update.size(i)), i), i);
  }
  return call("ScatterND", {cache, indices, update});
}

}  // namespace

void add_indexing_lifters(Lifters& lifters) {
  lifters.add_unchanged({"GatherND", "ScatterND"});
  lifters.add("Concat", [](Call& node) { return concat(node.inputs(), node.integer("axis")); });
  lifters.add("Gather", [](Call& node) { return along_axis(node, "Gather"); });
  lifters.add("GatherElements", [](Call& node) { return along_axis(node, "GatherElements"); });
  lifters.add("Scatter", scatter_elements);
  lifters.add("ScatterElements", scatter_elements);
  lifters.add("TensorScatter", tensor_scatter);
  lifters.add("Pad", pad);
}

}  // namespace tenon::onnx
