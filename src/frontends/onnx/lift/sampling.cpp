// Reading images at coordinates that data gives. A pixel's channels are gathered together, so that
// its weight is worked out once and the reads are contiguous.
#include <cmath>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "ops/interpolation.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Each pixel that a sample reads is a term of its sum.
constexpr std::size_t max_pixels_read = 256;

/// One of the positions that a sample reads, on one axis or on several.
struct Tap {
  Term index;
  Term weight;
  Term is_used;
};
using Taps = std::vector<Tap>;

/// The taps around `coordinate`, with zeros outside the image. `border` may move them inside.
Taps taps_around(const Term& coordinate, const Size& extent, const Filter& filter,
                 const std::function<Term(const Term&)>& border = std::identity()) {
  Taps taps;
  const Term below = call("Floor", coordinate);
  for (int64_t offset = 1 - filter.reach(); offset <= filter.reach(); ++offset) {
    const Term position = below + static_cast<double>(offset);
    const Term read = border(position);
    taps.push_back({nearest_index(read, extent), filter.weight(position - coordinate),
                    is_within(read, extent)});
  }
  return taps;
}

/// The weighted pixels behind each sample, as [samples..., channels]. `images` is channels last,
/// and `image` says which of them each sample reads.
Terms weighted_pixels(const Term& images, const Term& image, const std::vector<Taps>& axes) {
  Taps corners{{image, images.scalar(1), equal(image, image)}};
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    if (corners.size() * axes[axis].size() > max_pixels_read) fail("there are too many axes");
    Taps finer;
    for (const Tap& corner : corners) {
      for (const Tap& tap : axes[axis]) {
        finer.push_back({corner.index * image.scalar(images.size(axis + 1)) + tap.index,
                         corner.weight * cast(tap.weight, images.dtype()),
                         corner.is_used & tap.is_used});
      }
    }
    corners = std::move(finer);
  }
  const Term pixels = reshape(images, {product(part(images.shape(), 0, -1)), images.size(-1)});
  Terms terms;
  for (const Tap& corner : corners) {
    terms.push_back(masked(unsqueeze(corner.is_used, {-1}),
                           gather(pixels, corner.index) * unsqueeze(corner.weight, {-1})));
  }
  return terms;
}

/// Mirrors `x` at `low` and `high` until it lies between them.
Term reflect(const Term& x, const Term& low, const Term& high) {
  const Term span = high - low;
  const Term phase = call("Rem", {call("Abs", x - low), span * 2});
  return low + masked(!is_zero(span), min(phase, span * 2 - phase));
}

Term grid_sample(Call& node) {
  const Term x = move_axis(as_float(node.input()), 1, -1);
  const int64_t rank = x.rank() - 2;
  const Term given = widened(input_of_rank(node, 1, x.rank()));
  const Term grid =
      with_shape(node, "the grid", given, channels_last(x.size(0), spatial(given.shape()), rank));
  const Text mode = node.opset() < 20 ? node.choice("mode", {"bilinear", "nearest", "bicubic"})
                                      : node.choice("mode", {"linear", "nearest", "cubic"});
  const Text padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  const double margin = node.flag("align_corners") ? 0 : 0.5;

  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& extent = x.size(axis + 1);
    const Term last = grid.scalar(extent - 1);
    const auto border = [&](const Term& position) {
      if (padding == "zeros") return position;
      const Term mirrored =
          padding == "border" ? position : reflect(position, last.scalar(-margin), last + margin);
      return clamp(mirrored, last.scalar(0), last);
    };
    const Term at = (item(grid, rank - 1 - axis, -1) + 1) * (last + 2 * margin) * 0.5 - margin;
    if (mode == "nearest") {
      const Term read = border(call("Round", at));
      axes.push_back({{nearest_index(read, extent), at.scalar(1), is_within(read, extent)}});
    } else if (mode.ends_with("cubic")) {
      axes.push_back(taps_around(at, extent, {.is_cubic = true}, border));
    } else {
      axes.push_back(taps_around(border(at), extent, {}));
    }
  }
  const Term y = fold("Add", weighted_pixels(x, positions(node, x.size(0), 0, rank + 1), axes));
  return move_axis(cast(y, node.input().dtype()), -1, 1);
}

Term affine_grid(Call& node) {
  const Shape size = node.sizes(node.input(1), {0, max_dimension});
  const int64_t rank = std::ssize(size) - 2;
  if (rank != 2 && rank != 3) fail("size should have 4 or 5 entries");
  const Term theta = widened(with_shape(node, "theta", node.input(), {size[0], rank, rank + 1}));
  const bool aligned = node.flag("align_corners");
  const auto column = [&](int64_t i) {
    return reshape(item(theta, i, -1), channels_last(size[0], Shape(rank, 1), rank));
  };
  // In f64, since the terms may cancel.
  Term grid = cast(column(rank), DType::F64);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& extent = size[axis + 2];
    const Term at = cast(positions(node, extent, axis + 1, rank + 2), DType::F64) * 2;
    const Term unit = aligned ? at / at.scalar(max(extent - 1, 1)) : (at + 1) / at.scalar(extent);
    grid = grid + (unit - 1) * cast(column(rank - 1 - axis), DType::F64);
  }
  return cast(grid, node.input().dtype());
}

/// Samples are [region, bin row, bin column, row in the bin, column in the bin]. Where regions
/// differ in how many they take, the rest are masked.
Term roi_align(Call& node) {
  constexpr int64_t rank = 5;
  const Term x = move_axis(widened(input_of_rank(node, 0, 4)), 1, -1);
  const Term image = input_of_rank(node, 2, 1);
  const Term regions =
      cast(with_shape(node, "rois", node.input(1), {image.size(0), 4}), x.dtype()) *
      node.number("spatial_scale", 1);
  const bool is_centred =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const int64_t ratio = node.integer("sampling_ratio", 0);
  const Ints bins{positive(node, "output_height", 1), positive(node, "output_width", 1)};

  std::vector<Taps> axes;
  Terms sample_counts;
  Terms taken;
  for (const int64_t axis : {0, 1}) {
    const auto edge = [&](int64_t i) {
      return along(item(regions, i, 1), 0, rank) - (is_centred ? 0.5 : 0);
    };
    const Term start = edge(1 - axis);
    const Term length = edge(3 - axis) - start;
    const Term bin = (is_centred ? length : max(length, x.scalar(1))) / x.scalar(Size(bins[axis]));
    const Term count = ratio > 0 ? x.scalar(Size(ratio)) : call("Relu", call("Ceil", bin));
    const Size most = max(node.size(reduce("ReduceMax", flat(cast(count, DType::I64)), {0}),
                                    {INT64_MIN, max_dimension}),
                          1);
    const Term sample = cast(positions(node, most, axis + 3, rank), x.dtype());
    const Term at = start + cast(positions(node, bins[axis], axis + 1, rank), x.dtype()) * bin +
                    (sample + 0.5) * bin / count;
    const Size& extent = x.size(axis + 1);
    const Term is_near = equal(clamp(at, x.scalar(-1), x.scalar(extent)), at);
    axes.push_back(taps_around(clamp(at, x.scalar(0), x.scalar(extent - 1)), extent, {}));
    taken.push_back(less(sample, count));
    for (Tap& tap : axes.back()) tap.is_used = is_near & taken.back();
    sample_counts.push_back(count);
  }
  const Terms pixels = weighted_pixels(x, along(image, 0, rank), axes);
  const Term count = unsqueeze(fold("Mul", sample_counts), {-1});
  const auto largest = [&] {
    const Term values =
        where(unsqueeze(fold("And", taken), {-1}), fold("Max", pixels), x.scalar(-INFINITY));
    return masked(!is_zero(count), reduce("ReduceMax", values, {3, 4}));
  };
  const Term y = node.choice("mode", {"avg", "max"}) == "max"
                     ? largest()
                     : total(fold("Add", pixels), {3, 4}) / max(count, x.scalar(1));
  return move_axis(cast(squeeze(y, {3, 4}), node.input().dtype()), -1, 1);
}

/// Samples are laid out as in `roi_align`, but are whole pixels. An empty bin gives zero.
Term max_roi_pool(Call& node) {
  constexpr int64_t rank = 5;
  const Term x = move_axis(widened(input_of_rank(node, 0, 4)), 1, -1);
  const Term regions = widened(with_shape(node, "rois", node.input(1), {node.input(1).size(0), 5}));
  const Shape bins = per_axis(node, "pooled_shape", 2);
  const double scale = node.number("spatial_scale", 1);
  const auto column = [&](int64_t i) { return along(item(regions, i, 1), 0, rank); };
  const auto edge = [&](int64_t i) {
    const Term at = column(i) * scale;
    return call("Sign", at) * call("Floor", call("Abs", at) + 0.5);
  };
  std::vector<Taps> axes;
  for (const int64_t axis : {0, 1}) {
    const Size& extent = x.size(axis + 1);
    const Term start = edge(2 - axis);
    const Term bin = max(edge(4 - axis) - start + 1, x.scalar(1)) / x.scalar(bins[axis]);
    const Term number = cast(positions(node, bins[axis], axis + 1, rank), x.dtype());
    const Term first = nearest_index(call("Floor", number * bin) + start, extent + 1);
    const Term end = nearest_index(call("Ceil", (number + 1) * bin) + start, extent + 1);
    const Size most = max(node.size(reduce("ReduceMax", flat(end - first), {0})), 1);
    const Term pixel = first + positions(node, most, axis + 3, rank);
    axes.push_back({{nearest_index(pixel, extent), x.scalar(1), less(pixel, end)}});
  }
  const Term is_taken = unsqueeze(axes[0][0].is_used & axes[1][0].is_used, {-1});
  const Term values = weighted_pixels(x, cast(column(0), DType::I64), axes)[0];
  const Term y = masked(reduce("ReduceMax", is_taken, {3, 4}),
                        reduce("ReduceMax", where(is_taken, values, x.scalar(-INFINITY)), {3, 4}));
  return move_axis(cast(squeeze(y, {3, 4}), node.input().dtype()), -1, 1);
}

/// Where the taps would lie without their offsets.
Window regular_window(Call& node, const Shape& image, const Shape& kernel) {
  const auto rank = std::ssize(kernel);
  const Shape pads = per_axis(node, "pads", 2 * rank, 0);
  Window window{kernel, per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1),
                part(pads, 0, rank)};
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (window.strides[axis].constant() < 1) fail("strides must be positive");
    const Size room = image[axis] + pads[axis] + pads[rank + axis] - window.span(axis);
    window.output.push_back(floor_div(room, window.strides[axis]) + 1);
  }
  return window;
}

/// What each tap of a deformed kernel reads, as [batch, offset group, output pixel, tap, channel].
Term deformed_patches(Call& node, const Term& x, const Window& window) {
  const Shape& output = window.output;
  const auto rank = std::ssize(output);
  const Size groups = positive(node, "offset_group", 1);
  const Size images = x.size(0) * groups;
  const Size depth = floor_div(x.size(1), groups);
  const Size taps = product(window.kernel);
  // Puts the output pixels before the taps.
  const auto per_sample = [&](std::size_t i, const char* name, const Size& entries) {
    const Term given = with_shape(node, name, widened(node.input(i)),
                                  concatenated({x.size(0), groups * taps * entries}, output));
    return transpose(reshape(given, {images, taps, entries, product(output)}), {2, 0, 3, 1});
  };
  const Term offsets = per_sample(2, "offset", rank);
  std::vector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto coordinates = [&](const Shape& shape, const Size& step) {
      const Term at = positions(node, shape[axis], axis, rank);
      return flat(expand(at * at.scalar(step), shape));
    };
    const Term regular = along(coordinates(output, window.strides[axis]), 0, 2) +
                         coordinates(window.kernel, window.dilations[axis]);
    const Term at =
        cast(regular - regular.scalar(window.padding[axis]), x.dtype()) + item(offsets, axis);
    axes.push_back(taps_around(at, x.size(axis + 2), {}));
  }
  const Term split = reshape(x, concatenated({images, depth}, part(x.shape(), 2)));
  Term patches =
      fold("Add", weighted_pixels(move_axis(split, 1, -1), positions(node, images, 0, 3), axes));
  if (node.optional_input(4)) patches = patches * move_axis(per_sample(4, "mask", 1), 0, -1);
  return reshape(patches, {x.size(0), groups, product(output), taps, depth});
}

Term deform_conv(Call& node) {
  const Term x = widened(node.input());
  const Term given = widened(input_of_rank(node, 1, x.rank()));
  if (x.rank() < 3) fail("{} has no spatial axis", x.type().str());
  const Size groups = positive(node, "group", 1);
  const Size& filters = given.size(0);
  const Size depth = floor_div(x.size(1), groups);
  const Shape kernel = node.has("kernel_shape") ? per_axis(node, "kernel_shape", x.rank() - 2)
                                                : part(given.shape(), 2);
  const Size taps = product(kernel);
  const Term weights = reshape(with_shape(node, "W", given, concatenated({filters, depth}, kernel)),
                               {groups, floor_div(filters, groups), depth, taps});
  const Window window = regular_window(node, part(x.shape(), 2), kernel);
  const Term patches = transpose(deformed_patches(node, x, window), {0, 2, 3, 1, 4});
  const Size pixels = product(window.output);
  const Term grouped =
      transpose(reshape(patches, {x.size(0), pixels, taps, groups, depth}), {0, 3, 1, 2, 4});
  const Term sums =
      matmul(reshape(grouped, {x.size(0), groups, pixels, taps * depth}),
             reshape(transpose(weights, {0, 3, 2, 1}), {groups, taps * depth, weights.size(1)}));
  Term y = reshape(move_axis(sums, -1, 2), concatenated({x.size(0), filters}, window.output));
  if (const std::optional<Term> bias = node.optional_input(3)) {
    y = y + along(widened(with_shape(node, "B", *bias, {filters})), 1, y.rank());
  }
  return cast(y, node.input().dtype());
}

}  // namespace

void add_sampling_lifters(Lifters& lifters) {
  lifters.add("GridSample", grid_sample);
  lifters.add("AffineGrid", affine_grid);
  lifters.add("RoiAlign", roi_align);
  lifters.add("MaxRoiPool", max_roi_pool);
  lifters.add("DeformConv", deform_conv);
}

}  // namespace tenon::onnx
