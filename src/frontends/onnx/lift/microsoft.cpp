// ONNX Runtime's fused norms, activations and products.
#include "frontends/onnx/lift/normalisation.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"

namespace tenon::onnx {
namespace {

constexpr double fused_norm_epsilon = 1e-12F;

Term normalise_rows(Call& node, std::string_view op, const Terms& inputs) {
  return call(op, inputs,
              {{"axes", Shape{inputs[0].rank() - 1}},
               {"epsilon", node.number("epsilon", fused_norm_epsilon)}});
}

Terms skip_layer_norm(Call& node) {
  const Term sum = plus_input(node, node.input(0) + node.input(1), 4);
  Terms inputs{sum, node.input(2)};
  if (const std::optional<Term> bias = node.optional_input(3)) inputs.push_back(*bias);
  return {normalise_rows(node, "LayerNormalization", inputs), node.unwanted(), node.unwanted(),
          sum};
}

Terms skip_rms_norm(Call& node) {
  const Term sum = plus_input(node, node.input(0) + node.input(1), 3);
  return {normalise_rows(node, "RMSNormalization", {sum, node.input(2)}), node.unwanted(),
          node.unwanted(), sum};
}

Terms embed_layer_norm(Call& node) {
  node.ignore({"mask_index_type"});
  const Term ids = input_of_rank(node, 0, 2);
  const Term positions = node.optional_input(8).value_or(iota(node.builder(), ids.size(1)));
  Term sum = gather(node.input(2), ids) + gather(node.input(3), positions);
  if (const auto segments = node.optional_input(1)) sum = sum + gather(node.input(4), *segments);
  const Term mask = node.optional_input(7).value_or(expand(ids.scalar(0), ids.shape()));
  const Term lengths = reduce("ReduceSum", cast(equal(mask, mask.scalar(1)), DType::I32), {1});
  return {normalise_rows(node, "LayerNormalization", {sum, node.input(5), node.input(6)}),
          squeeze(lengths, {1}), sum};
}

Term fused_matmul(Call& node) {
  const auto operand = [&](std::size_t i, Text transposed, Text batch_transposed) {
    Term x = node.input(i);
    if (node.flag(batch_transposed) && x.rank() > 2) x = move_axis(x, 0, -2);
    return node.flag(transposed) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  return numpy_matmul(operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")) *
         node.number("alpha", 1);
}

}  // namespace

void add_microsoft_lifters(Lifters& lifters) {
  // Its optimiser has written the norms into both domains.
  for (const std::string domain : {"", "com.microsoft."}) {
    lifters.add(domain + "SkipLayerNormalization", skip_layer_norm);
    lifters.add(domain + "SkipSimplifiedLayerNormalization", skip_rms_norm);
    lifters.add(domain + "SimplifiedLayerNormalization", lift_rms_norm);
  }
  lifters.add("com.microsoft.EmbedLayerNormalization", embed_layer_norm);
  lifters.add("com.microsoft.Gelu", [](Call& node) { return call("Gelu", node.input()); });
  lifters.add("com.microsoft.BiasGelu",
              [](Call& node) { return call("Gelu", node.input(0) + node.input(1)); });
  lifters.add("com.microsoft.FastGelu",
              [](Call& node) { return call("GeluTanh", plus_input(node, node.input(), 1)); });
  lifters.add("com.microsoft.QuickGelu", [](Call& node) {
    const Term x = widened(node.input());
    return cast(x * call("Sigmoid", x * node.number("alpha", 1.702F)), node.input().dtype());
  });
  lifters.add("com.microsoft.FusedMatMul", fused_matmul);
}

}  // namespace tenon::onnx
