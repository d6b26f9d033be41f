// Rewrites the nodes that the analysis has chosen, so that they see the needed cells of the grid as
// one long text.
#pragma once

#include "passes/padding/analysis.h"

namespace tenon {

/// Readers of the padded form get zeros in the other cells.
void pack_rows(IrGraph& graph, const PaddingAnalysis& analysis, const PaddedGrid& grid,
               Value* mask);

/// `x` with zeros in the cells that are false.
Term zero_outside(const Term& cells, const PaddedGrid& grid, const GridPlace& place, const Term& x);

}  // namespace tenon
