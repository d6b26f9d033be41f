// Convolution and pooling. ONNX puts channels first, so each is wrapped in two transposes, which
// the layout stage then cancels against their neighbours.
#include "onnx/lifters.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Term to_channels_last(const Term& x) {
  if (x.rank() < 3) fail("{} has no spatial axis", x.type().str());
  return move_axis(x, 1, -1);
}

Term to_channels_first(const Term& x) { return move_axis(x, -1, 1); }

Shape per_axis(Call& node, Text name, std::size_t count, int64_t fallback) {
  const Ints values = node.integers(name, Ints(count, fallback));
  if (values.size() != count) fail("attribute {} should have {} values", name, count);
  return shape_of(values);
}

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
    const Size& stride = window.strides[axis];
    const Size span = (kernel[axis] - 1) * window.dilations[axis] + 1;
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
    window.output.push_back(count);
    result.padding_after.push_back(after);
  }
  return result;
}

Shape read_kernel(Call& node) {
  const Term weights = node.input(1);
  if (weights.rank() != node.input(0).rank()) {
    fail("weights {} do not fit the input {}", weights.type().str(), node.input(0).type().str());
  }
  Shape kernel = part(weights.shape(), 2);
  if (!node.has("kernel_shape")) return kernel;
  const Shape declared = per_axis(node, "kernel_shape", kernel.size(), 0);
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    node.require(equals(kernel[axis], declared[axis]), "weights {} do not have the kernel_shape {}",
                 weights.type(), declared);
  }
  return kernel;
}

Term add_bias(Call& node, const Term& y) {
  const std::optional<Term> bias = node.optional_input(2);
  if (!bias) return y;
  node.require(bias->rank() == 1 ? equals(bias->size(0), y.size(-1)) : Condition{1},
               "the bias {} does not fit {} output channels", bias->type(), y.size(-1));
  return y + reshape(*bias, {y.size(-1)});
}

Term conv(Call& node) {
  const Term x = to_channels_last(node.input(0));
  Attributes attributes =
      read_window(node, spatial(x.shape()), read_kernel(node), false).window.attributes();
  attributes.set("groups", Size(node.integer("group", 1)));
  const Term weights = transpose(node.input(1), concatenated(iota(2, x.rank()), {1, 0}));
  return to_channels_first(add_bias(node, call("Conv", {x, weights}, attributes)));
}

Window read_transposed_window(Call& node, const Shape& input) {
  const std::size_t rank = input.size();
  const Shape pads = per_axis(node, "pads", 2 * rank, 0);
  const Shape extra = per_axis(node, "output_padding", rank, 0);
  const Text auto_pad = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Window window{read_kernel(node), per_axis(node, "strides", rank, 1),
                per_axis(node, "dilations", rank, 1)};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Size full = (input[axis] - 1) * window.strides[axis] +
                      (window.kernel[axis] - 1) * window.dilations[axis] + 1 + extra[axis];
    if (!node.has("output_shape") && !auto_pad.starts_with("SAME")) {
      window.padding.push_back(pads[axis]);
      window.output.push_back(full - pads[axis] - pads[rank + axis]);
      continue;
    }
    window.output.push_back(node.has("output_shape") ? per_axis(node, "output_shape", rank, 0)[axis]
                                                     : input[axis] * window.strides[axis]);
    const Size total = max(full - window.output[axis], 0);
    window.padding.push_back(auto_pad == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2));
  }
  return window;
}

/// A pointwise convolution gives each input pixel its patch, and the patches are summed.
Term conv_transpose(Call& node) {
  const Term x = to_channels_last(node.input(0));
  const Window window = read_transposed_window(node, spatial(x.shape()));
  const Size groups = node.integer("group", 1);
  const Term given = node.input(1);
  const Size depth = floor_div(given.size(0), groups);
  const Size taps = product(window.kernel);
  const Term weights =
      transpose(reshape(given, {groups, depth, given.size(1), taps}), {1, 0, 3, 2});

  const Shape ones(window.kernel.size(), 1);
  Attributes pointwise =
      Window{ones, ones, ones, Shape(ones.size(), 0), spatial(x.shape())}.attributes();
  Attributes overlapping = window.attributes();
  pointwise.set("groups", groups);
  overlapping.set("groups", groups);
  const Term patches = call(
      "Conv", {x, reshape(weights, concatenated(ones, {depth, groups * taps * given.size(1)}))},
      pointwise);
  return to_channels_first(add_bias(node, call("OverlapAdd", {patches}, overlapping)));
}

PaddedWindow read_pool_window(Call& node, const Term& x) {
  return read_window(node, spatial(x.shape()), shape_of(node.integers("kernel_shape")),
                     node.flag("ceil_mode"));
}

Term max_pool(Call& node) {
  node.ignore({"storage_order"});
  const Term x = to_channels_last(node.input());
  return to_channels_first(call("MaxPool", {x}, read_pool_window(node, x).window.attributes()));
}

Term average_pool(Call& node) {
  const Term x = to_channels_last(node.input());
  const auto [window, padding_after] = read_pool_window(node, x);
  const bool counts_padding = node.flag("count_include_pad");
  const Shape none(window.kernel.size(), 0);
  Attributes attributes = window.attributes();
  attributes.set("counted_before", counts_padding ? window.padding : none);
  attributes.set("counted_after", counts_padding ? padding_after : none);
  return to_channels_first(call("AveragePool", {x}, attributes));
}

}  // namespace

void add_window_lifters(Lifters& lifters) {
  lifters.add("Conv", conv);
  lifters.add("ConvTranspose", conv_transpose);
  lifters.add("MaxPool", max_pool);
  lifters.add("AveragePool", average_pool);
}

}  // namespace tenon::onnx
