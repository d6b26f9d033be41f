// Matmul and convolution as a Product. Convolution is an implicit GEMM: a row is an output pixel,
// and the depth runs over the kernel's taps and the channels, with no im2col buffer.
#include <algorithm>

#include "backends/cpu/cpu_fusion.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/product/product.h"
#include "backends/cpu/ops/block_products.h"
#include "ops/products.h"
#include "ops/window.h"

namespace tenon {
namespace {

std::vector<Loop> depth_loops(const Index& outer, const Size& innermost) {
  std::vector<Loop> loops(outer.begin(), outer.end());
  std::erase_if(loops, [](const Loop& loop) { return loop.is_single(); });
  loops.emplace_back(innermost);
  return loops;
}

/// A pointwise convolution whose image is computed here. Each matrix is a band of its lines, which
/// a loop nest leaves in scratch.
void emit_conv_of_bands(Step& step, const CpuTarget& cpu) {
  const Node& node = *step.anchor();
  const Value& x = *node.input(0);
  const Size& step_depth = node.attributes.size("group");
  const Size lines = lines_in_a_band(x.type, cpu).value();
  const Shape bands{x.shape()[0], floor_div(x.shape()[1], lines)};
  const Shape band{lines, x.shape()[2], x.shape()[3]};
  const Index axes =
      step.new_axes({product(bands), lines * band[1], node.attributes.size("columns"),
                     ceil_div(band[2], step_depth)});
  const auto in_image = [&](const Index& at) {
    const Index which = unflatten(axes[0], bands);
    return Index{which[0], which[1] * lines + at[0], at[1], at[2]};
  };

  const Step::Scratch block = step.reserve(x.dtype(), product(band));
  const Index at = step.new_axes(band);
  const Step::Store store{block.element(flatten(at, band)), step.read(x, in_image(at))};
  emit_product(
      step, cpu,
      {.matrix = Loop(axes[0]),
       .row = Loop(axes[1]),
       .column = Loop(axes[2]),
       .depth = {Loop(axes[3])},
       .last_step_depth = floor_mod(band[2], step_depth).constant(),
       .left = {.element = block.element(axes[1] * band[2] + axes[3] * step_depth),
                .compute_block = [&](const Scope& matrix) { emit_block(matrix, store, at); }},
       .right_batch = {0},
       .result = in_image(concatenated(unflatten(axes[1], part(band, 0, 2)), {axes[2]}))});
}

void emit_matmul_of_blocks(Step& step, const CpuTarget& cpu) {
  const Node& node = *step.anchor();
  const Shape rows = part(node.output()->shape(), 0, -1);
  const int64_t slice = slice_length(node.attributes.integer("block"));
  const Index axes = step.new_axes({product(rows), node.attributes.size("columns"),
                                    floor_div(node.input()->shape().back(), slice),
                                    slice / codes_in_a_unit * node.attributes.size("bits")});
  const Index row = unflatten(axes[0], rows);
  const Size position = axes[2] * slice;
  emit_product(step, cpu,
               {.row = Loop(axes[0]),
                .column = Loop(axes[1]),
                .depth = {Loop(axes[2]), Loop(axes[3])},
                .left = {step.read(*node.input(), concatenated(row, {position}))},
                .result = concatenated(row, {axes[1]})});
}

}  // namespace

void emit_matmul(Step& step, const CpuTarget& cpu) {
  const Node& node = *step.anchor();
  if (node.is("BlockMatMul")) return emit_matmul_of_blocks(step, cpu);
  const Value& a = *node.input(0);
  const Value& packed = *node.input(1);
  const Shape& shape = node.output()->shape();
  const Shape batch = part(shape, 0, -2);
  const Shape right_batch = part(packed.shape(), 0, -3);

  const int64_t matrix_rank = rank_of_groups(batch, right_batch);
  const Shape matrices = part(shape, 0, matrix_rank);
  const Shape rows = part(shape, matrix_rank, -1);
  const Size& step_depth = node.attributes.size("group");
  const Index axes = step.new_axes(
      {product(matrices), product(rows), shape.back(), ceil_div(a.shape().back(), step_depth)});

  const Index outer = concatenated(unflatten(axes[0], matrices), unflatten(axes[1], rows));
  const Index in_batch = part(outer, 0, -1);
  const Index left = concatenated(broadcast_index(in_batch, batch, part(a.shape(), 0, -2)),
                                  {outer.back(), axes[3] * step_depth});

  emit_product(step, cpu,
               {.matrix = Loop(axes[0]),
                .row = Loop(axes[1]),
                .column = Loop(axes[2]),
                .depth = {Loop(axes[3])},
                .last_step_depth = floor_mod(a.shape().back(), step_depth).constant(),
                .left = {step.load(a, as_exprs(left), Expr::integer(DType::Bool, 1))},
                .right_batch = broadcast_index(in_batch, batch, right_batch),
                .result = concatenated(outer, {axes[2]})});
}

void emit_conv(Step& step, const CpuTarget& cpu) {
  const Node& node = *step.anchor();
  const Value& x = *node.input(0);
  if (!step.is_in_memory(&x)) return emit_conv_of_bands(step, cpu);
  const Value& packed = *node.input(1);
  const Window window = Window::of(node);
  const Size& groups = packed.shape()[0];
  const Size& columns = node.attributes.size("columns");
  const Size channels = floor_div(x.shape().back(), groups);
  const Shape pixels = part(node.output()->shape(), 0, -1);

  const Size& step_depth = node.attributes.size("group");
  const int64_t joined = node.attributes.integer("joined");
  // The weights know how many channels a narrow group has, even where the input's are symbolic.
  const Size steps = joined == 1 ? ceil_div(channels, step_depth)
                                 : floor_div(packed.shape()[2], product(window.kernel));
  const Index axes = step.new_axes({groups, product(pixels), columns, steps});
  const Index taps = step.new_axes(window.kernel);
  const Index pixel = unflatten(axes[1], pixels);
  const Index position = window.source(part(pixel, 1), taps);
  const Index source = channels_last(pixel[0], position, axes[0] * channels + axes[3] * step_depth);
  const LeftOperand left{
      .element = step.load(x, as_exprs(source), window.is_inside(position, spatial(x.shape()))),
      .line_length = pixels.back(),
      .line_stride = window.kernel.empty()
                         ? 0
                         : window.strides.back() * step.layout(&x).strides[window.kernel.size()],
      .joined = joined,
      .skips_padding = node.attributes.integer("skips_padding") != 0};
  emit_product(step, cpu,
               {.matrix = Loop(axes[0]),
                .row = Loop(axes[1]),
                .column = Loop(axes[2]),
                .depth = depth_loops(taps, axes[3]),
                .last_step_depth = floor_mod(channels, step_depth).constant(),
                .left = left,
                .right_batch = {axes[0]},
                .result = concatenated(pixel, {axes[0] * columns + axes[2]})});
}

}  // namespace tenon
