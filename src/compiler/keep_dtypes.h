// The `keep_dtype` option.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

/// Puts a RoundToType on each side of the nodes that have one of `names` as their name or operator
/// type. No rule looks through it, and a fused kernel rounds there.
void keep_dtypes(Graph& graph, const std::vector<std::string>& names);

}  // namespace tenon
