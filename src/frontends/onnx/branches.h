// Importing If. Rank is static, so where the branches differ in rank, the nodes that use their
// results move into both, until the ranks agree.
#pragma once

#include "frontends/onnx/call.h"
#include "frontends/onnx/scope.h"

namespace tenon::onnx {

/// Imports `graph` into the builder's region, where it sees the names of `scope`. The body of a
/// loop must be given its `iteration`, or its seeded random nodes would repeat.
Terms import_subgraph(Scope& scope, Builder& builder, const GraphProto& graph, const Terms& inputs,
                      const std::optional<Size>& iteration = {});

/// Only for a node that `import_nodes` imports, which takes over if the ranks differ.
Terms lift_if(Call& node);

/// Imports the nodes of one graph, and defines their results in `scope`.
void import_nodes(Scope& scope, NodeOrder order, const std::vector<Text>& outputs);

}  // namespace tenon::onnx
