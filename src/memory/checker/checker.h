// The three parts of the plan checker. They use the graph, the operators' declared forms and the
// plan's conclusions, and none of the analysis that led to those conclusions.
#pragma once

#include "memory/plan.h"

namespace tenon {

/// Proves that each view lies where its index map says, and that no write to a buffer destroys a
/// value that is still to be read.
void check_contents(const Graph& graph, const MemoryPlan& plan);

/// Proves that arena buffers which are in use at the same time do not overlap, whatever the sizes.
void check_arenas(const Graph& graph, const MemoryPlan& plan);

/// Proves that nothing disturbs a collective under way, and that no persistent one's address moves.
void check_collectives(const Graph& graph, const MemoryPlan& plan);

[[noreturn]] void reject_plan(const Node& node, std::string_view fault);

}  // namespace tenon
