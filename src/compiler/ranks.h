// Compiling for several ranks. Each rank's part of each variant is a compilation of its own, so the
// parts may differ in size; equal kernels are still generated once.
#pragma once

#include "compiler/assemble.h"

namespace tenon {

/// 1 for a graph that has collectives already: its ranks hold different data.
int ranks_to_split_over(const IrGraph& graph, const Options& options);
/// Why the general variant of an imported model cannot be split, or nothing if it can.
std::string refusal_to_split(const IrGraph& general);
/// A rank's variants share its state, so they must have split it alike.
bool have_equal_state(const IrGraph& usual, const IrGraph& general);
/// Raises an InternalError unless both issue the same collectives, in the same order and way.
void check_same_collectives(const Compilation& a, const Compilation& b);

}  // namespace tenon
