// Writes down what the caller sees of a graph: its inputs, outputs and state.
#pragma once

#include "format/file.h"
#include "format/plan_generated.h"
#include "tenon/ir/graph.h"

namespace tenon {

class ReplaceableWeights;

/// Whether other graphs may give the state its sizes.
enum class Company : std::uint8_t { None, OtherGraphs };

/// Of the variants' graphs, the first has the sizes that read best, and the last has every input.
void describe_signature(std::span<const IrGraph* const> variants, Company company,
                        plan::ProgramT& program, WeightPool& weights,
                        const ReplaceableWeights* replaceable);

}  // namespace tenon
