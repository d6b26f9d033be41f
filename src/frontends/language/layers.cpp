#include "frontends/language/layers.h"

#include <algorithm>

#include "frontends/builder/graph_state.h"

namespace tenon::language {
namespace {

using Value = Graph::Value;

Tensor list_of(const Ints& numbers) {
  return Tensor::copy_of(TensorView::of(numbers.data(), {std::ssize(numbers)}));
}

bool can_join(const Linear& a, const Linear& b) {
  return a.weight.is_stored_like(b.weight) &&
         (a.bias && b.bias ? a.bias->is_stored_like(*b.bias) : !a.bias && !b.bias);
}

Graph::Values apply_as_one(std::span<const Linear> layers, const Value& x) {
  std::vector<Weight> matrices;
  std::vector<Weight> biases;
  Ints widths;
  for (const Linear& layer : layers) {
    matrices.push_back(layer.weight);
    if (layer.bias) biases.push_back(*layer.bias);
    widths.push_back(layer.weight.shape[0]);
  }
  Linear all{joined(matrices)};
  if (!biases.empty()) all.bias = joined(biases);
  return x.graph().op("Split", {apply_layer(all, x), list_of(widths)}, {{"axis", int64_t{-1}}},
                      widths.size());
}

}  // namespace

Value value_of(Graph& graph, const Weight& weight) {
  // Graph::constant would copy it out of the file.
  Graph::State& state = Graph::State::of(graph);
  const Value stored = state.outermost_handle(state.add_constant(weight.data, weight.name));
  if (weight.block_type.empty()) return graph.op("Cast", {stored}, {{"to", DType::F32}});
  return graph.op("ai.tenon.GgufBlocks", {stored}, {{"type", weight.block_type}});
}

Value look_up(const Value& table, const Graph::Operand& rows) {
  return table.graph().op("Gather", {table, rows});
}

Value multiply(const Value& x, const Value& matrix) {
  Graph graph = x.graph();
  return graph.op("MatMul", {x, graph.op("Transpose", {matrix})});
}

Value apply_layer(const Linear& layer, const Value& x) {
  Graph graph = x.graph();
  const Value y = multiply(x, value_of(graph, layer.weight));
  return layer.bias ? y + value_of(graph, *layer.bias) : y;
}

Graph::Values apply_all(const std::vector<Linear>& layers, const Value& x) {
  Graph::Values results;
  for (auto first = layers.begin(); first != layers.end();) {
    const auto end = std::find_if_not(first, layers.end(),
                                      [&](const Linear& layer) { return can_join(*first, layer); });
    results = concatenated(results, apply_as_one({first, end}, x));
    first = end;
  }
  return results;
}

Value activate(GateFunction function, const Value& x) {
  if (function == GateFunction::Silu) return x * x.graph().op("Sigmoid", {x});
  return x.graph().op("Gelu", {x},
                      {{"approximate", function == GateFunction::Gelu ? "none" : "tanh"}});
}

Value reshaped(const Value& x, const Ints& shape) {
  return x.graph().op("Reshape", {x, list_of(shape)});
}

}  // namespace tenon::language
