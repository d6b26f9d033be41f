// The `last` option.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

/// Slices each named output down to the last position on its axis, which stays at size 1.
void keep_last_positions(Graph& graph, const std::map<std::string, int64_t>& axes);

}  // namespace tenon
