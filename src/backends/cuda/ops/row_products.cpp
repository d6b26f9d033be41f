// The `pack` stage turns MatMul and Conv into RowMatMul and RowConv, whose right operand is
// [batch..., columns, depth]. Each result is then the dot product of two rows, and both operands
// reach the tensor cores in the same way.
//
// The operands may be narrower than `sums`, the type of the result. `siblings` counts the products
// that read the same left operand, and so are likely to share the GPU.
#include "backends/cuda/ops/ops.h"
#include "ops/products.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon {
namespace {

/// Above this, reading an image one channel plane at a time costs more than transposing it.
constexpr int64_t max_strided_channels = 4;

void infer_row_matmul(Inference& in) {
  Type right = in.type(1);
  if (right.rank() >= 2) std::swap(right.shape.back(), right.shape.end()[-2]);
  infer_product(in, right, in.attributes.dtype("sums"));
}

/// The weights are [groups, output channels of a group, kernel taps * input channels of a group].
void infer_row_conv(Inference& in) {
  const Window window = Window::of(in.node);
  const Shape& weights = in.shape(1);
  if (weights.size() != 3) fail("{} are not the rows of a filter", in.type(1).str());
  in.result(in.attributes.dtype("sums"), window.infer(in, weights[0] * weights[1]));
  in.require(equals(in.shape().back() * product(window.kernel), weights[0] * weights[2]),
             "weights {} do not fit the input {}", in.type(1), in.type());
}

Size product_flops(const Node& node) {
  return 2 * node.output()->type.count() * node.input(1)->shape().back();
}

Strides conv_strides(const Node& node, std::size_t input) {
  const bool is_wide_image =
      input == 0 && !known_at_most(node.input()->shape().back(), max_strided_channels);
  return is_wide_image ? Strides::UnitInner : Strides::Any;
}

Definition with_operands(Definition definition) {
  return definition.input("left", numeric)
      .input("right", numeric)
      .attribute("siblings", Size(1))
      .attribute("sums", AttributeKind::DType);
}

}  // namespace

void define_row_products(Registry& ops) {
  with_operands(ops.op("RowMatMul")).infer(infer_row_matmul).family("matmul", product_flops);
  with_operands(Window::declare(ops.op("RowConv")))
      .infer(infer_row_conv)
      .strides(conv_strides)
      .family("conv", product_flops);

  // Unlike a Pad, it is folded however many zeros it adds.
  Op pad = ops.at("Pad");
  pad.name = "PadWeights";
  pad.is_packing = true;
  ops.add(std::move(pad));
}

}  // namespace tenon
