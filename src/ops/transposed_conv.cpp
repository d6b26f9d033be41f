// Transposed convolution, in which each input pixel adds a patch to the result, and the three ways
// in which it decomposes.
#include <cmath>

#include "ir/editing.h"
#include "ops/builtin.h"
#include "ops/formulas.h"
#include "ops/window.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

/// One of the patches that may cover an output pixel.
struct Cover {
  Index axes;
  Index pixel;  // of the input
  Index tap;
  Expr exists;
};

/// Without dilation, only every stride-th tap can cover a pixel.
Cover cover_of(const Element& e) {
  const Window window = Window::of(e.node);
  Shape extents = window.kernel;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (window.dilations[axis] == 1) extents[axis] = ceil_div(extents[axis], window.strides[axis]);
  }
  const Index axes = e.axes(extents);
  Index pixel;
  Index tap = axes;
  Expr exists = Expr::integer(DType::Bool, 1);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const Size& stride = window.strides[axis];
    const Size position = e.index[axis + 1] + window.padding[axis];
    if (window.dilations[axis] == 1) tap[axis] = floor_mod(position, stride) + stride * axes[axis];
    const Size start = position - tap[axis] * window.dilations[axis];
    pixel.push_back(floor_div(start, stride));
    exists = exists & less(tap[axis], window.kernel[axis]) &
             equal(floor_mod(start, stride), Size(0)) & within(pixel.back(), e.shape()[axis + 1]);
  }
  return {axes, pixel, tap, exists};
}

/// The input holds a patch for each pixel, as [groups, kernel..., channels of a group].
void infer_overlap_add(Inference& in) {
  const Window window = Window::of(in.node);
  const Size taps = product(window.kernel);
  const Size channels = in.shape().empty() ? 0 : floor_div(in.shape().back(), taps);
  in.result(in.dtype(), window.infer(in, channels));
  in.require(equals(floor_mod(in.shape().back(), taps * in.attributes.size("groups")), 0),
             "{} does not hold whole patches", in.type());
}

Expr overlap_add(const Element& e) {
  const Cover cover = cover_of(e);
  const Size& groups = e.attributes().size("groups");
  const Shape split{groups, floor_div(e.result().shape.back(), groups)};
  const Index channel = unflatten(e.index.back(), split);
  const Size in_patch = flatten(channels_last(channel[0], cover.tap, channel[1]),
                                channels_last(groups, e.attributes().sizes("kernel"), split[1]));
  return sum(cover.axes,
             e.load(0, as_exprs(channels_last(e.index[0], cover.pixel, in_patch)), cover.exists));
}

/// With one channel, the lanes run along a line of pixels.
Strides strides_of_patches(const Node& node, std::size_t /*input*/) {
  return node.output()->shape().back() == 1 ? Strides::Any : Strides::UnitInner;
}

/// The weights are [kernel..., channels].
void infer_depthwise(Inference& in) {
  const Window window = Window::of(in.node);
  if (in.shape(1).empty() || part(in.shape(1), 0, -1) != window.kernel)
    fail("weights {} do not fit the kernel {}", in.type(1).str(), list_text(window.kernel));
  in.result(in.dtype(), window.infer(in, in.shape(1).back()));
  in.require(equals(in.shape().back(), in.shape(1).back()), "weights {} do not fit the input {}",
             in.type(1), in.type());
}

Expr depthwise(const Element& e) {
  const Cover cover = cover_of(e);
  const Size& channel = e.index.back();
  const auto read = [&](std::size_t input, const Index& index) {
    return cast(e.load(input, as_exprs(index), cover.exists), arithmetic_type(e.result().dtype));
  };
  return cast(sum(cover.axes, read(0, channels_last(e.index[0], cover.pixel, channel)) *
                                  read(1, concatenated(cover.tap, {channel}))),
              e.result().dtype);
}

/// The weights are [input channels, kernel..., output channels of a group].
void infer_conv_transpose(Inference& in) {
  const Window window = Window::of(in.node);
  const Shape& weights = in.shape(1);
  const int64_t groups = in.attributes.integer("groups");
  if (weights.size() < 2 || spatial(weights) != window.kernel || groups < 1)
    fail("weights {} do not fit the kernel {}", in.type(1).str(), list_text(window.kernel));
  in.result(in.dtype(), window.infer(in, groups * weights.back()));
  in.require(equals(in.shape().back(), weights[0]), "weights {} do not fit the input {}",
             in.type(1), in.type());
  in.require(equals(floor_mod(weights[0], groups), 0),
             "{} input channels do not divide into {} groups", weights[0], Size(groups));
}

/// A pointwise convolution gives each input pixel its patch, and the patches are summed.
Term sum_of_patches(const Term& x, const Term& weights, const Window& window, const Size& groups) {
  const Size depth = floor_div(weights.size(0), groups);
  const Size patch = product(part(weights.shape(), 1));
  const Shape ones(x.rank() - 2, 1);
  const Term columns = reshape(move_axis(reshape(weights, {groups, depth, patch}), 0, 1),
                               concatenated(ones, {depth, groups * patch}));
  const auto grouped = [&](const Window& own) {
    Attributes attributes = own.attributes();
    attributes.set("groups", groups);
    return attributes;
  };
  const Window pointwise{ones, ones, ones, Shape(ones.size(), 0), spatial(x.shape())};
  return call("OverlapAdd", {call("Conv", {x, columns}, grouped(pointwise))}, grouped(window));
}

/// Whether patches overlap, and each output pixel lies under equally many.
bool has_even_phases(const Window& window) {
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (window.dilations[axis] != 1 || floor_mod(window.kernel[axis], window.strides[axis]) != 0)
      return false;
  }
  return window.kernel != window.strides;
}

/// The phases also multiply the padding around the input, which on a small image costs more than
/// storing and summing the patches.
bool wastes_little_on_the_border(const Term& x, const Window& window, const Size& depth) {
  // In multiply-adds, for one element of a patch.
  constexpr double cost_of_summing = 48;
  double growth = 1;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const double side = std::max(x.shape()[axis + 1].typical(), 1.0);
    growth *= (window.output[axis].typical() / window.strides[axis].typical() +
               (window.strides[axis] == 1 ? 0 : 1)) /
              side;
  }
  return (growth - 1) * depth.typical() < cost_of_summing;
}

/// The padding's zeros add nothing only if the weights that multiply them are finite.
bool is_known_finite(const Value* weights) {
  const Tensor* numbers = constant_in(viewed_source(weights));
  if (numbers == nullptr) return false;
  for (int64_t i = 0, count = numbers->size(); i < count; ++i) {
    if (!std::isfinite(number_at(*numbers, i))) return false;
  }
  return true;
}

/// The output pixels at one place in the stride, which is their phase, are an ordinary convolution
/// with every stride-th tap, backwards. One convolution does all phases, and no patch is stored.
Term convolution_by_phases(const Term& x, const Term& given, const Node& node) {
  const Window window = Window::of(node);
  const int64_t rank = std::ssize(window.kernel);
  const Size& groups = node.attributes.size("groups");
  const Size depth = floor_div(given.size(0), groups);
  const Size& filters = given.size(-1);

  Window forward{.strides = Shape(rank, 1), .dilations = Shape(rank, 1)};
  Shape split{groups, depth};
  Shape cropped;  // from the start of each axis of the result
  Shape spread;
  Ints taps;
  Ints phases;
  Ints interleaved;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Size& stride = window.strides[axis];
    const Size kernel = floor_div(window.kernel[axis], stride);
    const Size skipped = min(floor_div(window.padding[axis], stride), kernel - 1);
    cropped.push_back(window.padding[axis] - skipped * stride);
    forward.kernel.push_back(kernel);
    forward.padding.push_back(kernel - 1 - skipped);
    forward.output.push_back(ceil_div(cropped[axis] + window.output[axis], stride));
    spread.push_back(forward.output[axis] * stride);
    split.insert(split.end(), {kernel, stride});
    taps.push_back(2 + 2 * axis);
    phases.push_back(3 + 2 * axis);
    interleaved.insert(interleaved.end(), {1 + axis, 2 + rank + axis});
  }
  const int64_t last = 2 + 2 * rank;

  Term weights = reshape(given, concatenated(split, {filters}));
  for (const int64_t axis : taps) weights = reversed(weights, axis);
  weights =
      transpose(weights, concatenated(concatenated(taps, {1, 0}), concatenated(phases, {last})));
  weights = reshape(
      weights, concatenated(forward.kernel, {depth, groups * product(window.strides) * filters}));
  Attributes attributes = forward.attributes();
  attributes.set("groups", groups);

  Term y = reshape(call("Conv", {x, weights}, attributes),
                   concatenated(channels_last(x.size(0), forward.output, groups),
                                concatenated(window.strides, {filters})));
  y = transpose(y, concatenated(concatenated(Ints{0}, interleaved), {1 + rank, last}));
  y = reshape(y, channels_last(x.size(0), spread, groups * filters));
  for (int64_t axis = 0; axis < rank; ++axis)
    y = slice(y, 1 + axis, cropped[axis], window.output[axis]);
  return y;
}

Term conv_transpose(const Term& x, const Term& weights, const Node& node) {
  const Window window = Window::of(node);
  const Size& groups = node.attributes.size("groups");
  const Size depth = floor_div(weights.size(0), groups);
  if (groups != 1 && depth == 1 && weights.size(-1) == 1) {
    return call("DepthwiseConvTranspose", {x, move_axis(squeeze(weights, {-1}), 0, -1)},
                window.attributes());
  }
  return has_even_phases(window) && wastes_little_on_the_border(x, window, depth) &&
                 is_known_finite(node.input(1))
             ? convolution_by_phases(x, weights, node)
             : sum_of_patches(x, weights, window, groups);
}

}  // namespace

void define_transposed_conv(Registry& ops) {
  Window::declare(ops.op("ConvTranspose"))
      .input("X", numeric)
      .input("W", "X")
      .attribute("groups", Size(1))
      .infer(infer_conv_transpose)
      .decompose([](Builder& builder, const Node& node) {
        const Terms operands = terms_of(builder, node.inputs());
        return std::vector<Value*>{
            reshape(conv_transpose(operands[0], operands[1], node), node.output()->shape())};
      });

  Window::declare(ops.op("OverlapAdd"))
      .input("X", numeric)
      .attribute("groups", Size(1))
      .infer(infer_overlap_add)
      .strides(strides_of_patches)
      .element(overlap_add);

  Window::declare(ops.op("DepthwiseConvTranspose"))
      .input("X", numeric, Strides::UnitInner)
      .input("W", "X", Strides::UnitInner)
      .infer(infer_depthwise)
      .element(depthwise);
}

}  // namespace tenon
