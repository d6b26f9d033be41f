// Convolution and pooling. ONNX puts channels first, so each is wrapped in two transposes, which
// the layout stage then cancels against their neighbours.
#include "frontends/onnx/lift/windows.h"

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Term to_channels_last(const Term& x) {
  if (x.rank() < 3) fail("{} has no spatial axis", x.type().str());
  return move_axis(x, 1, -1);
}

Term to_channels_first(const Term& x) { return move_axis(x, -1, 1); }

struct PaddedWindow {
  Window window;
  Shape padding_after;
};

PaddedWindow read_window(Call& node, const Shape& input, const Shape& kernel, bool rounds_up) {
  const std::size_t rank = input.size();
  if (kernel.size() != rank)
    fail("the kernel {} does not fit {}", list_text(kernel), list_text(input));
  const Shape pads = per_axis(node, "pads", 2 * rank, 0);
  const Text auto_pad = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  PaddedWindow result{
      {kernel, per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)}};
  Window& window = result.window;

  for (std::size_t axis = 0; axis < rank; ++axis) {
    node.require(at_most(1, kernel[axis]), "the kernel {} is empty", kernel);
    const Size& stride = window.strides[axis];
    const Size span = window.span(axis);
    Size before = auto_pad == "NOTSET" ? pads[axis] : 0;
    Size after = auto_pad == "NOTSET" ? pads[rank + axis] : 0;
    Size count = ceil_div(input[axis], stride);
    if (auto_pad.starts_with("SAME")) {
      const Size total = max((count - 1) * stride + span - input[axis], 0);
      before = auto_pad == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
      after = total - before;
    } else {
      const Size room = input[axis] + before + after - span;
      count = floor_div(room, stride) + 1;
      if (rounds_up && auto_pad == "NOTSET") {
        // The extra window is dropped if it would start in the padding.
        count = ceil_div(room, stride) + 1;
        count = if_negative((count - 1) * stride - input[axis] - before, count, count - 1);
      }
    }
    node.require(at_most(0, count), "the input {} is smaller than the kernel {}", input, kernel);
    window.padding.push_back(before);
    window.output.push_back(max(count, 0));
    result.padding_after.push_back(after);
  }
  return result;
}

Shape read_kernel(Call& node, const Term& x, const Term& weights) {
  if (weights.rank() != x.rank()) {
    fail("weights {} do not fit the input {}", weights.type().str(), x.type().str());
  }
  Shape kernel = part(weights.shape(), 2);
  if (!node.has("kernel_shape")) return kernel;
  const Shape declared = per_axis(node, "kernel_shape", kernel.size());
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    node.require(equals(kernel[axis], declared[axis]), "weights {} do not have the kernel_shape {}",
                 weights.type(), declared);
  }
  return kernel;
}

Term add_bias(Call& node, const Term& y, const std::optional<Term>& bias) {
  if (!bias) return y;
  node.require(bias->rank() == 1 ? equals(bias->size(0), y.size(-1)) : Condition{1},
               "the bias {} does not fit {} output channels", bias->type(), y.size(-1));
  return y + reshape(*bias, {y.size(-1)});
}

Window read_transposed_window(Call& node, const Shape& input) {
  const std::size_t rank = input.size();
  const Shape pads = per_axis(node, "pads", 2 * rank, 0);
  const Shape extra = per_axis(node, "output_padding", rank, 0);
  const Text auto_pad = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Window window{read_kernel(node, node.input(0), node.input(1)), per_axis(node, "strides", rank, 1),
                per_axis(node, "dilations", rank, 1)};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Size full = (input[axis] - 1) * window.strides[axis] + window.span(axis) + extra[axis];
    if (!node.has("output_shape") && !auto_pad.starts_with("SAME")) {
      window.padding.push_back(pads[axis]);
      window.output.push_back(full - pads[axis] - pads[rank + axis]);
      continue;
    }
    window.output.push_back(node.has("output_shape") ? per_axis(node, "output_shape", rank)[axis]
                                                     : input[axis] * window.strides[axis]);
    const Size total = max(full - window.output[axis], 0);
    window.padding.push_back(auto_pad == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2));
  }
  return window;
}

Term conv_transpose(Call& node) {
  const Term x = to_channels_last(node.input(0));
  Attributes attributes = read_transposed_window(node, spatial(x.shape())).attributes();
  attributes.set("groups", Size(positive(node, "group", 1)));
  const Term y = call("ConvTranspose", {x, move_axis(node.input(1), 1, -1)}, attributes);
  return to_channels_first(add_bias(node, y, node.optional_input(2)));
}

PaddedWindow read_pool_window(Call& node, const Term& x) {
  return read_window(node, spatial(x.shape()), shape_of(node.integers("kernel_shape")),
                     node.flag("ceil_mode"));
}

Terms max_pool(Call& node) {
  const bool column_major = node.flag("storage_order");
  const Term x = to_channels_last(node.input());
  const Attributes window = read_pool_window(node, x).window.attributes();
  const Term largest = call("MaxPool", {x}, window);
  if (!node.wants(1)) return {to_channels_first(largest)};

  const Shape image = spatial(x.shape());
  Term pixel = call("MaxPoolPixel", {x, largest}, window);
  if (column_major) {
    const Term numbers = reshape(positions(node, product(image)), {image.rbegin(), image.rend()});
    const Ints forward = iota(0, numbers.rank());
    pixel = gather(flat(transpose(numbers, {forward.rbegin(), forward.rend()})), pixel);
  }
  const Term plane = reshape(positions(node, x.size(0) * x.size(-1)),
                             channels_last(x.size(0), Shape(image.size(), 1), x.size(-1)));
  return {to_channels_first(largest),
          to_channels_first(plane * plane.scalar(product(image)) + pixel)};
}

/// The mean counts the padding up to `before` and `after`.
Term window_mean(const Term& x, const Window& window, const Shape& before, const Shape& after) {
  Attributes attributes = window.attributes();
  attributes.set("counted_before", before);
  attributes.set("counted_after", after);
  return call("AveragePool", {x}, attributes);
}

Term lp_pool(Call& node) {
  const auto p = static_cast<double>(positive(node, "p", 2));
  const Term x = widened(to_channels_last(node.input()));
  auto [window, after] = read_pool_window(node, x);
  // No window overhangs by more than a stride, so every mean is over the whole kernel.
  for (std::size_t axis = 0; axis < after.size(); ++axis) after[axis] += window.strides[axis];
  const Term mean =
      window_mean(call("Pow", {call("Abs", x), x.scalar(p)}), window, window.padding, after);
  const Term norm = call("Pow", {mean * x.scalar(product(window.kernel)), x.scalar(1 / p)});
  return to_channels_first(cast(norm, node.input().dtype()));
}

Term max_unpool(Call& node) {
  const Term x = node.input();
  const Shape image = spatial(to_channels_last(x).shape());
  const Shape kernel = per_axis(node, "kernel_shape", image.size());
  const Shape strides = per_axis(node, "strides", image.size(), 1);
  const Shape pads = per_axis(node, "pads", 2 * image.size(), 0);
  Shape shape = part(x.shape(), 0, 2);
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    shape.push_back((image[axis] - 1) * strides[axis] + kernel[axis] - pads[axis] -
                    pads[image.size() + axis]);
  }
  if (const std::optional<Term> given = node.optional_input(2)) {
    shape = node.sizes(with_shape(node, "output_shape", *given, {x.rank()}), counts);
  }
  const Term indices = flat(with_shape(node, "I", node.input(1), x.shape()));
  return reshape(scatter(expand(x.scalar(0), {product(shape)}), indices, flat(x)), shape);
}

Term col2im(Call& node) {
  const Term x = input_of_rank(node, 0, 3);
  const Shape image = node.sizes(node.input(1), {0, max_dimension});
  const Shape kernel = node.sizes(node.input(2), {1, max_dimension});
  Window window = read_window(node, image, kernel, false).window;
  const Size taps = product(kernel);
  const Shape planes{x.size(0), floor_div(x.size(1), taps)};
  // Each channel is an image of its own, so that its lines are read where they lie.
  const Term patches =
      move_axis(reshape(x, concatenated(Shape{product(planes), taps}, window.output)), 1, -1);
  window.output = image;
  return reshape(call("OverlapAdd", {patches}, window.attributes()), concatenated(planes, image));
}

}  // namespace

Term convolve(Call& node, const Term& x, const Term& weights, const std::optional<Term>& bias) {
  const Term image = to_channels_last(x);
  const Shape kernel = read_kernel(node, x, weights);
  Attributes attributes =
      read_window(node, spatial(image.shape()), kernel, false).window.attributes();
  attributes.set("groups", Size(positive(node, "group", 1)));
  const Term filters = transpose(weights, concatenated(iota(2, x.rank()), {1, 0}));
  return to_channels_first(add_bias(node, call("Conv", {image, filters}, attributes), bias));
}

Term average_pool(Call& node, const Term& x) {
  const Term image = to_channels_last(x);
  const auto [window, padding_after] = read_pool_window(node, image);
  const Shape none(window.kernel.size(), 0);
  return to_channels_first(node.flag("count_include_pad")
                               ? window_mean(image, window, window.padding, padding_after)
                               : window_mean(image, window, none, none));
}

void add_window_lifters(Lifters& lifters) {
  lifters.add("Conv", [](Call& node) {
    return convolve(node, node.input(0), node.input(1), node.optional_input(2));
  });
  lifters.add("ConvTranspose", conv_transpose);
  lifters.add("MaxPool", max_pool);
  lifters.add("AveragePool", [](Call& node) { return average_pool(node, node.input()); });
  lifters.add("LpPool", lp_pool);
  lifters.add("MaxUnpool", max_unpool);
  lifters.add("Col2Im", col2im);
}

}  // namespace tenon::onnx
