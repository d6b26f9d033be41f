// Checks the invariants of the IR.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

/// Fails unless every value, symbol and control edge is defined before its use, every use list is
/// exact, and every node has the types that its operator infers.
void verify(const IrGraph& graph);

}  // namespace tenon
