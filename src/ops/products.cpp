// Sums of products: matrix multiplication and convolution.
// A back end turns each into an operator of its own, with the operands laid out for its kernels.
#include "ops/products.h"

#include <algorithm>

#include "ops/builtin.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon {
namespace {

/// The weights are [kernel..., input channels of a group, output channels].
void infer_conv(Inference& in) {
  const Window window = Window::of(in.node);
  const Shape& weights = in.shape(1);
  const int64_t groups = in.attributes.integer("groups");
  if (weights.size() < 2 || part(weights, 0, -2) != window.kernel || groups < 1) {
    fail("weights {} do not fit the kernel {}", in.type(1).str(), list_text(window.kernel));
  }
  in.result(in.dtype(), window.infer(in, weights.back()));
  const Size channels = weights[weights.size() - 2] * groups;
  in.require(equals(in.shape().back(), channels),
             "the weights take {} channels, but the input has {}", channels, in.shape().back());
  in.require(equals(floor_mod(weights.back(), groups), 0),
             "{} output channels do not divide into {} groups", weights.back(), Size(groups));
}

/// The rows come from the left operand, the columns from the right one, and the stack from both.
Passage through_matmul(const Node& node, int64_t axis) {
  const int64_t rows = node.output()->rank() - 2;
  if (axis < rows) return Passage::aligned(node, axis);
  return Passage::aligned(node, axis, {axis == rows ? 0 : 1});
}

}  // namespace

void infer_product(Inference& in, const Type& right, DType sums) {
  if (in.type().rank() < 2 || right.rank() < 2) fail("operands need a rank of at least 2");
  in.require(equals(in.shape().back(), right.shape[right.rank() - 2]), "cannot multiply {} by {}",
             in.type(), right);
  const Shape batch =
      in.broadcast(part(in.shape(), 0, -2), part(right.shape, 0, -2), in.type(), right);
  in.result(sums, concatenated(batch, {in.shape()[in.type().rank() - 2], right.shape.back()}));
}

int64_t rank_of_groups(const Shape& batch, const Shape& right_batch) {
  const auto shared = std::find_if(right_batch.rbegin(), right_batch.rend(),
                                   [](const Size& size) { return size != 1; });
  return shared == right_batch.rend() ? 0 : std::ssize(batch) - (shared - right_batch.rbegin());
}

void define_products(Registry& ops) {
  ops.op("MatMul")
      .input("A", numeric)
      .input("B", "A")
      .form(Form::Family)
      .role(Role::MatrixProduct)
      .axes(through_matmul)
      .infer([](Inference& in) { infer_product(in, in.type(1), in.dtype()); });

  Window::declare(ops.op("Conv"))
      .input("X", numeric)
      .input("W", "X")
      .attribute("groups", Size(1))
      .form(Form::Family)
      .infer(infer_conv);
}

}  // namespace tenon
