// ONNX Runtime's operators that move and pick elements. Several came before the standard's own.
#include <cmath>

#include "frontends/onnx/lift/microsoft.h"
#include "frontends/onnx/terms.h"
#include "ops/interpolation.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

/// The runs of `length` along the last axis, as two axes.
Term runs_of(const Term& x, const Size& count, const Size& length, const Size& step) {
  return call("Windows", {x}, {{"count", count}, {"length", length}, {"step", step}});
}

Term unfold(Call& node) {
  const Term x = node.input();
  const int64_t axis = normal_axis(node.integer("dim", -1), x.rank());
  const Size length = positive(node, "size");
  const Size step = positive(node, "step", 1);
  node.require(at_most(length, x.size(axis)), "{} has no run of {}", x.type(), length);
  const Size count = floor_div(x.size(axis) - length, step) + 1;
  return move_axis(runs_of(move_axis(x, axis, -1), count, length, step), -2, axis);
}

/// Bans each token that has once followed the same tokens as the last ones.
Term block_repeats(Call& node) {
  const Term ids = input_of_rank(node, 0, 2);
  const Term scores =
      with_shape(node, "scores", node.input(1), {ids.size(0), node.input(1).size(-1)});
  const Size length = positive(node, "ngram_size");
  const Size count = max(ids.size(1) - length + 1, 0);
  const Term enough = pad_axis(ids, 1, max(length - ids.size(1), 0), 0);
  const Term runs = runs_of(enough, count, length, 1);
  const Term tail = unsqueeze(slice(enough, 1, enough.size(1) - length + 1, length - 1), {1});
  const Term differences = total(cast(!equal(slice(runs, 2, 0, length - 1), tail), I32), {2});
  const Term repeats = cast(is_zero(squeeze(differences, {2})), I32);
  const Term bans =
      scatter(expand(repeats.scalar(0), scores.shape()),
              item(runs, length - 1, 2) * cast(repeats, ids.dtype()), repeats, 1, "add");
  return where(is_zero(bans), scores, scores.scalar(-INFINITY));
}

/// Where each box's samples lie on one axis, as [boxes, count]. The ends are the box's own.
Term crop_coordinates(Call& node, const Term& boxes, int64_t axis, const Size& extent,
                      const Size& count) {
  const Term last = boxes.scalar(extent - 1);
  const Term low = slice(boxes, 1, axis, 1);
  const Term high = slice(boxes, 1, axis + 2, 1);
  const Term place = cast(positions(node, count), boxes.dtype());
  const Term steps = place.scalar(count - 1);
  const Term spaced = low * last + place * ((high - low) * last / steps);
  return where(is_zero(steps), (low + high) * 0.5 * last,
               where(equal(place, steps), high * last, spaced));
}

Term crop_and_resize(Call& node) {
  const Term x = move_axis(input_of_rank(node, 0, 4), 1, -1);
  const Term images = cast(input_of_rank(node, 2, 1), I64);
  node.require(equals(count_true(node, !is_within(images, x.size(0))), 0),
               "batch_indices must be from 0 to below {}", x.size(0));
  const Term boxes = with_shape(node, "rois", node.input(1), {images.size(0), 4});
  const Shape crop =
      node.sizes(with_shape(node, "crop_size", node.input(3), {2}), {1, max_dimension});
  const Term row = unsqueeze(crop_coordinates(node, boxes, 0, x.size(1), crop[0]), {2});
  const Term column = unsqueeze(crop_coordinates(node, boxes, 1, x.size(2), crop[1]), {1});
  const Term pixels = reshape(x, {product(part(x.shape(), 0, 3)), x.size(3)});
  const auto pixel = [&](const Term& i, const Term& j) {
    const Term line = along(images, 0, 3) * images.scalar(x.size(1)) + nearest_index(i, x.size(1));
    return gather(pixels, line * images.scalar(x.size(2)) + nearest_index(j, x.size(2)));
  };
  const auto between = [](const Term& at, const auto& read) {
    const Term below = call("Floor", at);
    const Term low = read(below);
    return low + (read(call("Ceil", at)) - low) * unsqueeze(at - below, {3});
  };
  const auto along_row = [&](const Term& i) {
    return between(column, [&](const Term& j) { return pixel(i, j); });
  };
  const Term y = node.choice("mode", {"bilinear", "nearest"}) == "nearest"
                     ? pixel(call("Floor", row + 0.5), call("Floor", column + 0.5))
                     : between(row, along_row);
  const auto is_inside = [](const Term& at, const Size& extent) {
    return less_equal(at.scalar(0), at) & less_equal(at, at.scalar(extent - 1));
  };
  const Term inside = unsqueeze(is_inside(row, x.size(1)) & is_inside(column, x.size(2)), {3});
  return move_axis(where(inside, y, y.scalar(node.number("extrapolation_value", 0))), -1, 1);
}

Term conv_transpose_with_pads(Call& node) {
  node.choice("auto_pad", {"NOTSET"});
  Terms inputs{node.input(0), node.input(1)};
  if (const std::optional<Term> bias = node.optional_input(3)) inputs.push_back(*bias);
  Term y = as_standard(node, "ConvTranspose", inputs,
                       {"dilations", "group", "kernel_shape", "output_padding", "strides"});
  const std::optional<Term> given = node.optional_input(2);
  if (!given) return y;
  const int64_t rank = y.rank() - 2;
  const Shape pads = node.sizes(with_shape(node, "Pads", *given, {2 * rank}), counts);
  for (int64_t axis = 0; axis < rank; ++axis)
    y = slice(y, axis + 2, pads[axis], y.size(axis + 2) - pads[axis] - pads[rank + axis]);
  return y;
}

}  // namespace

void add_microsoft_tensor_lifters(Lifters& lifters) {
  for (const std::string name : {"GatherND", "GridSample", "Trilu"})
    lifters.add("com.microsoft." + name, [name](Call& node) { return as_standard(node, name); });
  lifters.add("com.microsoft.Pad", [](Call& node) {
    const Term x = node.input();
    const Terms inputs{x, flat(node.input(1)), node.optional_input(2).value_or(x.scalar(0))};
    return as_standard(node, "Pad", inputs, {"mode"});
  });
  lifters.add("com.microsoft.UnfoldTensor", unfold);
  lifters.add("com.microsoft.NGramRepeatBlock", block_repeats);
  lifters.add("com.microsoft.CropAndResize", crop_and_resize);
  lifters.add("com.microsoft.ConvTransposeWithDynamicPads", conv_transpose_with_pads);
}

}  // namespace tenon::onnx
