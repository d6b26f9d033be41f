// Which nodes of an ONNX graph are needed, and in what order.
#pragma once

#include <string>
#include <unordered_set>

#include "frontends/onnx/proto.h"
#include "tenon/ir/graph.h"

namespace tenon::onnx {

struct NodeOrder {
  /// Each after the nodes that it reads, and otherwise in the file's order.
  std::vector<const NodeProto*> nodes;
  /// The names that those nodes or the outputs read.
  std::unordered_set<Text> used;
};

/// Leaves out what `outputs` do not depend on. Refuses cycles, and names that are defined twice.
NodeOrder order_nodes(const GraphProto& graph, const std::vector<Text>& outputs);

/// The node's inputs, and the outer names that its subgraphs read.
std::vector<Text> names_read_by(const NodeProto& node);
std::vector<Text> output_names(const GraphProto& graph);

/// An unnamed node goes by its first output.
Origin origin_of(const NodeProto& node);

}  // namespace tenon::onnx
