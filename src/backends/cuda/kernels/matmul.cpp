// Matmul and convolution as a RowProduct. Convolution is an implicit GEMM: a row is an output
// pixel, and the depth runs over the kernel's taps and the channels, with no im2col buffer.
#include "backends/cuda/kernels/families.h"
#include "backends/cuda/kernels/product.h"
#include "ops/products.h"
#include "ops/window.h"

namespace tenon {

void emit_gpu_matmul(Step& step, GpuBuilder& b) {
  const Node& node = *step.anchor();
  const Value& left = *node.input(0);
  const Value& right = *node.input(1);
  const Shape& shape = node.output()->shape();
  const Shape batch = part(shape, 0, -2);
  const int64_t group_rank = rank_of_groups(batch, part(right.shape(), 0, -2));
  const Shape groups = part(shape, 0, group_rank);
  const Shape rows = part(shape, group_rank, -1);

  const auto outer = [&](const Size& group, const Size& row) {
    return concatenated(unflatten(group, groups), unflatten(row, rows));
  };
  const auto element = [&](const Value& operand, const Index& in_batch, const Index& in_matrix) {
    const Index matrix = broadcast_index(in_batch, batch, part(operand.shape(), 0, -2));
    return step.read(operand, concatenated(matrix, in_matrix));
  };
  emit_row_product(
      step, b,
      {.groups = product(groups),
       .rows = product(rows),
       .columns = shape.back(),
       .runs = 1,
       .run_length = left.shape().back(),
       .left =
           [&](const Size& group, const Size& row, const Size& /*run*/, const Size& position) {
             const Index at = outer(group, row);
             return element(left, part(at, 0, -1), {at.back(), position});
           },
       .right =
           [&](const Size& group, const Size& column, const Size& /*run*/, const Size& position) {
             return element(right, part(outer(group, 0), 0, -1), {column, position});
           },
       .result = [&](const Size& group, const Size& row,
                     const Size& column) { return concatenated(outer(group, row), {column}); }});
}

void emit_gpu_conv(Step& step, GpuBuilder& b) {
  const Node& node = *step.anchor();
  const Value& image = *node.input(0);
  const Value& filters = *node.input(1);
  const Window window = Window::of(node);
  const Shape pixels = part(node.output()->shape(), 0, -1);
  const Size& columns = filters.shape()[1];
  const Size taps = product(window.kernel);
  const Size channels = floor_div(filters.shape()[2], taps);

  emit_row_product(
      step, b,
      {.groups = filters.shape()[0],
       .rows = product(pixels),
       .columns = columns,
       .runs = taps,
       .run_length = channels,
       .left =
           [&](const Size& group, const Size& row, const Size& tap, const Size& channel) {
             const Index pixel = unflatten(row, pixels);
             const Index position = window.source(part(pixel, 1), unflatten(tap, window.kernel));
             const Index source = channels_last(pixel[0], position, group * channels + channel);
             return step.load(image, as_exprs(source),
                              window.is_inside(position, spatial(image.shape())));
           },
       .right =
           [&](const Size& group, const Size& column, const Size& tap, const Size& channel) {
             return step.read(filters, {group, column, tap * channels + channel});
           },
       .result =
           [&](const Size& group, const Size& row, const Size& column) {
             return concatenated(unflatten(row, pixels), {group * columns + column});
           }});
}

}  // namespace tenon
