// Shortens chains of Casts.
#pragma once

#include "tenon/ir/graph.h"
#include "tenon/ir/target.h"

namespace tenon {

/// What becomes of a cast from one float type to a coarser one, in the middle of a chain.
enum class Roundings : std::uint8_t { Keep, Drop };

/// Replaces each chain with the cheapest path that gives the same values, and never makes a cast
/// that the target lacks. A chain ends at a value with other users.
void plan_casts(IrGraph& graph, const Target& target, Roundings roundings);

}  // namespace tenon
