// Matmul and convolution as a Product. Convolution is an implicit GEMM: a row is an output pixel,
// and the depth runs over the kernel's taps and the channels, with no im2col buffer.
#include "backends/cpu/kernels/product.h"
#include "ops/products.h"
#include "ops/window.h"

namespace tenon {

void emit_matmul(Step& step, const CpuTarget& cpu) {
  const Node& node = *step.anchor();
  const Value& a = *node.input(0);
  const Value& packed = *node.input(1);
  const Shape& shape = node.output()->shape();
  const Shape batch = part(shape, 0, -2);
  const Shape right_batch = part(packed.shape(), 0, -3);

  const int64_t group_rank = rank_of_groups(batch, right_batch);
  const Shape groups = part(shape, 0, group_rank);
  const Shape rows = part(shape, group_rank, -1);
  const Size& group = node.attributes.size("group");
  const Index axes = step.new_axes(
      {product(groups), product(rows), shape.back(), ceil_div(a.shape().back(), group)});

  const Index outer = concatenated(unflatten(axes[0], groups), unflatten(axes[1], rows));
  const Index in_batch = part(outer, 0, -1);
  const Index left = concatenated(broadcast_index(in_batch, batch, part(a.shape(), 0, -2)),
                                  {outer.back(), axes[3] * group});

  emit_product(step, cpu,
               {.group = axes[0],
                .row = axes[1],
                .column = axes[2],
                .depth = {axes[3]},
                .last_group = floor_mod(a.shape().back(), group).constant(),
                .left = step.load(a, as_exprs(left), Expr::integer(DType::Bool, 1)),
                .right_batch = broadcast_index(in_batch, batch, right_batch),
                .result = concatenated(outer, {axes[2]})});
}

void emit_conv(Step& step, const CpuTarget& cpu) {
  const Node& node = *step.anchor();
  const Value& x = *node.input(0);
  const Value& packed = *node.input(1);
  const Window window = Window::of(node);
  const Size& groups = packed.shape()[0];
  const Size& columns = node.attributes.size("columns");
  const Size channels = floor_div(x.shape().back(), groups);
  const Shape pixels = part(node.output()->shape(), 0, -1);

  const Size& group = node.attributes.size("group");
  const int64_t joined = node.attributes.integer("joined");
  // The weights know how many channels a narrow group has, even where the input's are symbolic.
  const Size steps = joined == 1 ? ceil_div(channels, group)
                                 : floor_div(packed.shape()[2], product(window.kernel));
  const Index axes = step.new_axes({groups, product(pixels), columns, steps});
  const Index taps = step.new_axes(window.kernel);
  const Index pixel = unflatten(axes[1], pixels);
  const Index position = window.source(part(pixel, 1), taps);
  const Index source = channels_last(pixel[0], position, axes[0] * channels + axes[3] * group);
  emit_product(
      step, cpu,
      {.group = axes[0],
       .row = axes[1],
       .column = axes[2],
       .depth = concatenated(taps, {axes[3]}),
       .last_group = floor_mod(channels, group).constant(),
       .joined = joined,
       .left = step.load(x, as_exprs(source), window.is_inside(position, spatial(x.shape()))),
       .line_length = pixels.back(),
       .line_stride = window.kernel.empty()
                          ? 0
                          : window.strides.back() * step.layout(&x).strides[window.kernel.size()],
       .right_batch = {axes[0]},
       .result = concatenated(pixel, {axes[0] * columns + axes[2]})});
}

}  // namespace tenon
