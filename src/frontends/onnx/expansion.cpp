#include "frontends/onnx/expansion.h"

#include <algorithm>

#include "support/error.h"

namespace tenon::onnx {
namespace {

// Inlining, and then importing subgraphs again, may each give `max_growth` times the nodes and this
// many more.
constexpr int64_t free_inlined_nodes = 100'000;
constexpr int64_t free_repeated_nodes = 10'000;
constexpr int64_t max_growth = 10;

int64_t written_nodes(const GraphProto& graph) {
  int64_t count = std::ssize(graph.nodes);
  for (const NodeProto& node : graph.nodes) {
    for (const AttributeProto& attribute : node.attributes)
      count += attribute.graph ? written_nodes(*attribute.graph) : 0;
  }
  return count;
}

/// Of a graph, with its subgraphs and the functions that it calls.
struct Extent {
  int64_t nodes = 0;
  int nesting = 0;
};

class Expansion {
 public:
  Expansion(const Import& import, int64_t limit) : import_(import), limit_(limit) {}

  Extent measure(const GraphProto& graph, int depth) {
    const auto known = extents_.find(&graph);
    if (known != extents_.end()) {
      check_nesting(depth + known->second.nesting);
      return known->second;
    }
    check_nesting(depth);
    Extent extent{std::ssize(graph.nodes)};
    const auto include = [&](const GraphProto& inner) {
      const Extent more = measure(inner, depth + 1);
      extent = {extent.nodes + more.nodes, std::max(extent.nesting, more.nesting + 1)};
    };
    for (const NodeProto& node : graph.nodes) {
      if (const FunctionProto* function = import_.function_for(node)) include(function->body);
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) include(*attribute.graph);
      }
      if (extent.nodes > limit_) fail("the model expands to more than {} nodes", limit_);
    }
    return extents_[&graph] = extent;
  }

 private:
  const Import& import_;
  int64_t limit_;
  std::map<const GraphProto*, Extent> extents_;
};

}  // namespace

int64_t node_allowance(const Import& import) {
  const ModelProto& model = import.file.proto();
  int64_t written = written_nodes(model.graph);
  for (const FunctionProto& function : model.functions) written += written_nodes(function.body);
  const int64_t limit = std::min(max_nodes, free_inlined_nodes + max_growth * written);
  const int64_t inlined = Expansion(import, limit).measure(model.graph, 0).nodes;
  return std::min(limit, free_repeated_nodes + max_growth * inlined);
}

}  // namespace tenon::onnx
