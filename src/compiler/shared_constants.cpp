#include "compiler/shared_constants.h"

#include "support/tensor_data.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

/// Enough to tell weights apart, without a pass over all of them.
std::uint64_t hash_of_start(const Tensor& tensor) {
  constexpr std::size_t hashed_bytes = 4096;
  const std::span<const std::byte> bytes = bytes_in(tensor);
  return hash_bytes(bytes.first(std::min(bytes.size(), hashed_bytes)));
}

}  // namespace

SharedConstants::SharedConstants(const Graph& graph) {
  for (const Node* node : all_nodes(graph.body())) {
    if (node->op().form != Form::Constant) continue;
    const Tensor& tensor = *constant_in(node->output());
    by_start_.emplace(hash_of_start(tensor), tensor);
  }
}

Tensor SharedConstants::shared(const Tensor& tensor) const {
  for (auto [held, end] = by_start_.equal_range(hash_of_start(tensor)); held != end; ++held) {
    if (identical(held->second, tensor)) return held->second;
  }
  return tensor;
}

Evaluator SharedConstants::sharing(Evaluator evaluate) const {
  return [this, evaluate = std::move(evaluate)](Graph graph, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> results = evaluate(std::move(graph), inputs);
    for (Tensor& result : results) result = shared(result);
    return results;
  };
}

}  // namespace tenon
