// Builds the part of a graph that tells, in each run, which cells of the grid must be computed.
//
// They are those that something reads, and those that attention lets them see. It goes by the masks
// that the model really computes, so a mask that fails to hide the padding costs time and no
// answer.
#pragma once

#include "passes/padding/analysis.h"

namespace tenon {

/// As bool[texts, length]. `early` gives an operand as a term that may be used at this point.
Term needed_cells(Builder& builder, const PaddingAnalysis& analysis, const PaddedGrid& grid,
                  Value* mask, const std::function<Term(Value*)>& early);

}  // namespace tenon
