// FlexAttention: plain attention, with the model's own subgraphs before and after the softmax.
#include "frontends/onnx/branches.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Term modified(Call& node, Text attribute, const Term& x) {
  if (!node.has(attribute)) return x;
  const GraphProto& graph = node.graph(attribute);
  if (graph.inputs.size() != 1 || graph.outputs.size() != 1) {
    fail("{} must have one input and one output", attribute);
  }
  return reshape(import_subgraph(node.scope(), node.builder(), graph, {x})[0], x.shape());
}

Term flex_attention(Call& node) {
  for (const Term& input : node.inputs()) require_rank(input, 4);
  const Term queries = widened(node.input(0));
  const auto shared = [&](std::size_t i) {
    const Term x = widened(node.input(i));
    const Size group = floor_div(queries.size(1), x.size(1));
    node.require(equals(group * x.size(1), queries.size(1)), "{} heads cannot share {}",
                 queries.size(1), x.size(1));
    return repeat_each(x, 1, group);
  };
  const Term scale = node.has("scale") ? queries.scalar(node.number("scale"))
                                       : 1 / call("Sqrt", queries.scalar(queries.size(-1)));
  const Term scores = cast(matmul(queries, move_axis(shared(1), -1, -2)) * scale,
                           node.dtype("softmax_precision", queries.dtype()));
  const Term weights =
      modified(node, "prob_mod", reduce("Softmax", modified(node, "score_mod", scores), {-1}));
  return cast(matmul(cast(weights, queries.dtype()), shared(2)), node.input().dtype());
}

}  // namespace

void add_flex_attention_lifters(Lifters& lifters) {
  lifters.add("ai.onnx.preview.FlexAttention", flex_attention);
}

}  // namespace tenon::onnx
