// Writes down what the caller sees of a graph: its inputs, outputs and state.
#pragma once

#include "format/file.h"
#include "format/plan_generated.h"
#include "tenon/ir/graph.h"

namespace tenon {

/// `usual` is the first variant's graph, whose sizes read best, and `general` the last one's, which
/// has every input.
void describe_signature(const Graph& usual, const Graph& general, plan::ProgramT& program,
                        WeightPool& weights);

}  // namespace tenon
