// Pooling and depthwise convolution: a reduction over a window, one channel at a time.
#include "ops/window.h"

#include <utility>

#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {

Window Window::of(const Node& node) {
  const Attributes& given = node.attributes;
  return {given.sizes("kernel"), given.sizes("strides"), given.sizes("dilations"),
          given.sizes("padding"), given.sizes("output")};
}

Definition Window::declare(Definition definition) {
  for (const char* name : {"kernel", "strides", "dilations", "padding", "output"}) {
    definition.attribute(name, AttributeKind::Ints);
  }
  return definition;
}

Attributes Window::attributes() const {
  return {{"kernel", kernel},
          {"strides", strides},
          {"dilations", dilations},
          {"padding", padding},
          {"output", output}};
}

Index Window::source(const Index& at, const Index& tap) const {
  Index position;
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    position.push_back(at[axis] * strides[axis] + tap[axis] * dilations[axis] - padding[axis]);
  }
  return position;
}

Size Window::span(std::size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }

Size Window::end(std::size_t axis) const {
  return (output[axis] - 1) * strides[axis] + span(axis) - padding[axis];
}

Expr Window::is_inside(const Index& position, const Shape& input) const {
  Expr inside = Expr::integer(DType::Bool, 1);
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    // The index arithmetic often hides what the sizes alone make plain.
    const bool fits =
        known_at_most(end(axis), input[axis]) ||
        output[axis] == floor_div(input[axis] + padding[axis] - span(axis), strides[axis]) + 1;
    if (!known_at_most(padding[axis], 0)) inside = inside & less_equal(Expr(0), position[axis]);
    if (!fits) inside = inside & less(position[axis], input[axis]);
  }
  return inside;
}

Shape Window::infer(Inference& in, const Size& channels) const {
  for (const Shape* sizes : {&kernel, &strides, &dilations, &padding, &output}) {
    if (std::ssize(*sizes) + 2 != in.type().rank()) {
      fail("a window of {} does not fit {}", list_text(*sizes), in.type().str());
    }
  }
  for (const Size& step : concatenated(strides, dilations)) {
    if (!step.is_constant() || step.constant() < 1) fail("strides and dilations must be positive");
  }
  return channels_last(in.shape()[0], output, channels);
}

Term take_padding(Window& window, const Term& x, const Term& fill) {
  const Shape none(window.kernel.size(), 0);
  Shape after = none;
  for (std::size_t axis = 0; axis < after.size(); ++axis)
    after[axis] = max(window.end(axis) - x.shape()[axis + 1], 0);
  const Shape before = std::exchange(window.padding, none);
  if (before == none && after == none) return x;
  return call("Pad", {x, fill},
              {{"before", channels_last(0, before, 0)}, {"after", channels_last(0, after, 0)}});
}

namespace {

/// One tap of the window of one output element.
struct Tap {
  Index axes;
  Index position;
  Expr inside;
  Expr value;  // zero in the padding
};

Tap tap_of(const Element& e, const Size& channel) {
  const Window window = Window::of(e.node);
  Index axes = e.axes(window.kernel);
  const Index position = window.source(spatial(e.index), axes);
  const Expr inside = window.is_inside(position, spatial(e.shape()));
  return {std::move(axes), position, inside,
          e.load(0, as_exprs(channels_last(e.index[0], position, channel)), inside)};
}

void infer_pool(Inference& in) {
  in.result(in.dtype(), Window::of(in.node).infer(in, in.shape().empty() ? 0 : in.shape().back()));
}

Expr max_pool(const Element& e) {
  const Tap tap = tap_of(e, e.index.back());
  const Expr lowest = identity_of(ExprKind::Max, tap.value.dtype());
  return reduce(ExprKind::Max, tap.axes, select(tap.inside, tap.value, lowest));
}

void infer_max_pool_pixel(Inference& in) {
  infer_pool(in);
  if (in.results[0] != in.type(1))
    fail("{} is not the pool of {}", in.type(1).str(), in.type().str());
  in.results[0].dtype = DType::I64;
}

/// The first pixel of the window that holds its maximum, counted in row-major order.
Expr max_pool_pixel(const Element& e) {
  const Tap tap = tap_of(e, e.index.back());
  const Shape image = spatial(e.shape());
  const Expr found = tap.inside & (equal(tap.value, e.read(1, e.index)) | is_nan(tap.value));
  return reduce(ExprKind::Min, tap.axes,
                select(found, flatten(tap.position, image), product(image) - 1));
}

/// The divisor counts the taps in the input, and in as much padding as the attributes name.
Expr average_pool(const Element& e) {
  const Window window = Window::of(e.node);
  const Index first = window.source(spatial(e.index), Index(window.kernel.size()));
  Size count = 1;
  for (std::size_t axis = 0; axis < first.size(); ++axis) {
    const auto taps_before = [&](const Size& position) {
      return min(max(ceil_div(position - first[axis], window.dilations[axis]), 0),
                 window.kernel[axis]);
    };
    count *= taps_before(e.shape()[axis + 1] + e.attributes().sizes("counted_after")[axis]) -
             taps_before(-e.attributes().sizes("counted_before")[axis]);
  }
  const Tap tap = tap_of(e, e.index.back());
  const DType wide = arithmetic_type(e.result().dtype);
  return cast(sum(tap.axes, cast(tap.value, wide)) / cast(count, wide), e.result().dtype);
}

void infer_average_pool(Inference& in) {
  infer_pool(in);
  for (const char* name : {"counted_before", "counted_after"}) {
    if (in.attributes.sizes(name).size() + 2 != in.shape().size())
      fail("{} has the wrong rank", name);
  }
}

/// The weights are [kernel..., output channels]. The input may be of a narrower type than they.
void infer_depthwise(Inference& in) {
  const Window window = Window::of(in.node);
  if (in.shape(1).empty() || part(in.shape(1), 0, -1) != window.kernel) {
    fail("weights {} do not fit the kernel {}", in.type(1).str(), list_text(window.kernel));
  }
  const Size& channels = in.shape(1).back();
  in.result(in.dtype(1), window.infer(in, channels));
  in.require(equals(in.shape().back() * in.attributes.size("multiplier"), channels),
             "weights {} do not fit the input {}", in.type(1), in.type());
}

Expr depthwise(const Element& e) {
  const Size& channel = e.index.back();
  const Tap tap = tap_of(e, floor_div(channel, e.attributes().size("multiplier")));
  return sum(tap.axes, cast(tap.value, e.result().dtype) *
                           e.load(1, as_exprs(concatenated(tap.axes, {channel}))));
}

}  // namespace

void define_windows(Registry& ops) {
  const auto windowed = [&](const char* name, DTypeSet types) {
    return Window::declare(ops.op(name)).input("X", types, Strides::UnitInner);
  };
  windowed("MaxPool", numeric).infer(infer_pool).element(max_pool);
  Window::declare(ops.op("MaxPoolPixel").input("X", numeric).input("pooled", "X"))
      .infer(infer_max_pool_pixel)
      .element(max_pool_pixel);
  windowed("AveragePool", floats)
      .attribute("counted_before", AttributeKind::Ints)
      .attribute("counted_after", AttributeKind::Ints)
      .infer(infer_average_pool)
      .element(average_pool);
  windowed("DepthwiseConv", numeric)
      .input("W", numeric, Strides::UnitInner)
      .attribute("multiplier", Size(1))
      .infer(infer_depthwise)
      .element(depthwise);
}

}  // namespace tenon
