// ONNX Runtime's fused norms, activations and products.
#include "frontends/onnx/lift/microsoft.h"

#include "frontends/onnx/lift/normalisation.h"
#include "frontends/onnx/terms.h"
#include "ops/quantisation.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

constexpr double fused_norm_epsilon = 1e-12F;

Term normalise_rows(Call& node, std::string_view op, const Terms& inputs) {
  return call(op, inputs,
              {{"axes", Shape{inputs[0].rank() - 1}},
               {"epsilon", node.number("epsilon", fused_norm_epsilon)}});
}

/// The results of a skip norm, whose `mean` was taken from the rows of `sum` to give `y`.
Terms with_statistics(Call& node, const Term& y, const Term& sum, const Term& mean) {
  const Term centred = widened(sum) - mean;
  const Term variance = reduce("ReduceMean", centred * centred, {-1});
  const Term factor = 1 / call("Sqrt", variance + node.number("epsilon", fused_norm_epsilon));
  return {y, cast(expand(mean, factor.shape()), DType::F32), cast(factor, DType::F32), sum};
}

Terms skip_layer_norm(Call& node) {
  const Term sum = plus_input(node, node.input(0) + node.input(1), 4);
  Terms inputs{sum, node.input(2)};
  if (const std::optional<Term> bias = node.optional_input(3)) inputs.push_back(*bias);
  return with_statistics(node, normalise_rows(node, "LayerNormalization", inputs), sum,
                         reduce("ReduceMean", widened(sum), {-1}));
}

Terms skip_rms_norm(Call& node) {
  const Term sum = plus_input(node, node.input(0) + node.input(1), 3);
  return with_statistics(node, normalise_rows(node, "RMSNormalization", {sum, node.input(2)}), sum,
                         widened(sum).scalar(0));
}

/// `real` turns what is read from a table or a parameter, given its input, into numbers.
Terms embed_and_normalise(Call& node, const Term& positions,
                          const std::function<Term(const Term&, std::size_t)>& real) {
  const auto embed = [&](std::size_t table, const Term& ids) {
    return real(gather(node.input(table), ids), table);
  };
  const Term ids = input_of_rank(node, 0, 2);
  Term sum = embed(2, ids) + embed(3, positions);
  if (const auto segments = node.optional_input(1)) sum = sum + embed(4, *segments);
  const Term mask = node.optional_input(7).value_or(expand(ids.scalar(0), ids.shape()));
  const Term lengths = reduce("ReduceSum", cast(equal(mask, mask.scalar(1)), DType::I32), {1});
  const Terms inputs{sum, real(node.input(5), 5), real(node.input(6), 6)};
  return {normalise_rows(node, "LayerNormalization", inputs), squeeze(lengths, {1}), sum};
}

Terms embed_layer_norm(Call& node) {
  node.ignore({"mask_index_type"});
  const Term counted = positions(node, input_of_rank(node, 0, 2).size(1));
  return embed_and_normalise(node, node.optional_input(8).value_or(counted),
                             [](const Term& x, std::size_t) { return x; });
}

/// The five scales follow the mask, and the five zero points follow those.
Terms quantised_embed_layer_norm(Call& node) {
  return embed_and_normalise(
      node, positions(node, input_of_rank(node, 0, 2).size(1)), [&](const Term& x, std::size_t i) {
        return Quantisation{reshape(node.input(i + 6), {}), reshape(node.input(i + 11), {})}
            .dequantise(x);
      });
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

Term as_standard(Call& node, const std::string& name, const Terms& inputs,
                 std::initializer_list<Text> shared) {
  const std::unordered_set<Text> no_other_outputs;
  Call standard(node.scope(), node.node(), node.builder().origins().at(0),
                {inputs.begin(), inputs.end()}, no_other_outputs, node.replay());
  node.ignore(shared);
  return {node.builder(), as_standard(standard, name).at(0)};
}

void refuse_flags(Call& node, std::initializer_list<Text> names) {
  for (const Text name : names) {
    if (node.flag(name)) fail("attribute {} is not supported", name);
  }
}

void add_microsoft_lifters(Lifters& lifters) {
  for (const auto add : {add_block_product_lifters, add_expert_lifters,
                         add_grouped_attention_lifters, add_microsoft_language_lifters,
                         add_microsoft_optimised_lifters, add_microsoft_tensor_lifters}) {
    add(lifters);
  }
  // Its optimiser has written the norms into both domains.
  for (const std::string domain : {"", "com.microsoft."}) {
    lifters.add(domain + "SkipLayerNormalization", skip_layer_norm);
    lifters.add(domain + "SkipSimplifiedLayerNormalization", skip_rms_norm);
    lifters.add(domain + "SimplifiedLayerNormalization", lift_rms_norm);
  }
  lifters.add("com.microsoft.EmbedLayerNormalization", embed_layer_norm);
  lifters.add("com.microsoft.QEmbedLayerNormalization", quantised_embed_layer_norm);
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
  lifters.add("com.microsoft.TransposeMatMul", fused_matmul);
}

}  // namespace tenon::onnx
