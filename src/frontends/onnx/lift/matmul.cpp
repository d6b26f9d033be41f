// MatMul, Gemm and Det.
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Term gemm(Call& node) {
  const auto operand = [&](std::size_t i, Text transposed) {
    const Term x = node.input(i);
    return node.flag(transposed) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  if (node.input(1).rank() != 2) fail("B must be a matrix, not {}", node.input(1).type().str());
  const Term product = numpy_matmul(operand(0, "transA"), operand(1, "transB"));
  const double alpha = node.number("alpha", 1);
  const double beta = node.number("beta", 1);
  const std::optional<Term> bias = node.optional_input(2);

  const bool scales_integers = !is_float(product.dtype()) && (alpha != 1 || beta != 1);
  const DType dtype = scales_integers ? DType::F64 : product.dtype();
  Term result = cast(product, dtype) * alpha;
  if (bias && beta != 0) result = reshape(result + cast(*bias, dtype) * beta, product.shape());
  return cast(result, product.dtype());
}

}  // namespace

void add_matmul_lifters(Lifters& lifters) {
  lifters.add("MatMul", [](Call& node) { return numpy_matmul(node.input(0), node.input(1)); });
  lifters.add("Gemm", gemm);
  lifters.add("Det", [](Call& node) {
    return cast(call("Det", cast(node.input(), DType::F64)), node.input().dtype());
  });
}

}  // namespace tenon::onnx
