// The parts of the plan checker. They use the graph, the operators' declared forms and the
// plan's conclusions, and none of the analysis that led to those conclusions.
#pragma once

#include <functional>

#include "memory/plan.h"

namespace tenon {

/// Proves that each view lies where its index map says, and that no write to a buffer destroys a
/// value that is still to be read.
void check_contents(const IrGraph& graph, const MemoryPlan& plan);

/// Proves that arena buffers which are in use at the same time do not overlap, whatever the sizes.
void check_arenas(const IrGraph& graph, const MemoryPlan& plan);

/// Proves that nothing disturbs a collective under way, and that no persistent one's address moves.
void check_collectives(const IrGraph& graph, const MemoryPlan& plan);

/// Proves that the host's steps use only memory that the host can read, and that of the device's
/// only transfers use that memory.
void check_reach(const IrGraph& graph, const MemoryPlan& plan);

/// Proves that no launch writes a part of a buffer that one on another stream may be using.
void check_streams(const IrGraph& graph, const MemoryPlan& plan);

/// Proves that the pools of a paged cache are reached only through page tables that the run checks.
void check_pages(const IrGraph& graph);

using OnOverlap = std::function<void(const Node& earlier, const Node& later)>;
/// Visits each pair of launches that no stream and no event orders, in the order of the later one.
void for_each_overlap(const Block& block, const MemoryPlan& plan, const OnOverlap& on_overlap);

[[noreturn]] void reject_plan(const Node& node, std::string_view fault);

}  // namespace tenon
