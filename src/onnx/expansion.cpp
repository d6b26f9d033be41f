#include "onnx/expansion.h"

#include <algorithm>

#include "support/error.h"

namespace tenon::onnx {
namespace {

constexpr int64_t max_nodes = 2'000'000;
constexpr int64_t free_nodes = 100'000;
constexpr int64_t nodes_for_each_written = 10;

int64_t written_nodes(const GraphProto& graph) {
  int64_t count = std::ssize(graph.nodes);
  for (const NodeProto& node : graph.nodes) {
    for (const AttributeProto& attribute : node.attributes)
      count += attribute.graph ? written_nodes(*attribute.graph) : 0;
  }
  return count;
}

class Expansion {
 public:
  Expansion(const Import& import, int64_t allowance) : import_(import), allowance_(allowance) {}

  int64_t count(const GraphProto& graph, int depth) {
    if (const auto known = counts_.find(&graph); known != counts_.end()) return known->second;
    if (depth > max_nesting) fail("subgraphs and calls are nested more than {} deep", max_nesting);
    int64_t total = std::ssize(graph.nodes);
    for (const NodeProto& node : graph.nodes) {
      if (const FunctionProto* function = import_.function_for(node))
        total += count(function->body, depth + 1);
      for (const AttributeProto& attribute : node.attributes)
        total += attribute.graph ? count(*attribute.graph, depth + 1) : 0;
      if (total > allowance_) fail("the model expands to more than {} nodes", allowance_);
    }
    return counts_[&graph] = total;
  }

 private:
  const Import& import_;
  int64_t allowance_;
  std::map<const GraphProto*, int64_t> counts_;
};

}  // namespace

int64_t node_allowance(const Import& import) {
  const ModelProto& model = import.file.proto();
  int64_t written = written_nodes(model.graph);
  for (const FunctionProto& function : model.functions) written += written_nodes(function.body);
  const int64_t allowance = std::min(max_nodes, free_nodes + nodes_for_each_written * written);
  Expansion(import, allowance).count(model.graph, 0);
  return allowance;
}

}  // namespace tenon::onnx
