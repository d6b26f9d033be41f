// The loop nest that matmul and convolution share: for each group, a rows x depth matrix that is
// read where it lies, times a packed depth x columns matrix, and then the epilogue.
#pragma once

#include "backends/cpu/kernels/families.h"
#include "codegen/axes.h"

namespace tenon {

struct Product {
  Size group;  ///< these three are loop axes, or 0 where there is only one
  Size row;
  Size column;
  /// The axes that are summed over, outermost first, in the order of the packed rows.
  Index depth;
  /// Unless it is 0, the last step of the innermost takes only this many elements of its group.
  int64_t last_group = 0;
  /// Above 1, the columns are those of so many narrow groups of a convolution. The innermost depth
  /// axis runs over the channels of one, and theirs lie side by side in the left operand.
  int64_t joined = 1;
  /// The left operand's element: a Load whose offset is linear in the depth axes. Its guard must
  /// hold everywhere if it holds at both ends of every depth axis.
  Expr left;
  /// Rows come in lines of `line_length`, along which the left offset grows by `line_stride`. Its
  /// guard holds along a line if it holds at both ends. Unused if the offset is linear in the row.
  Size line_length = 1;
  Size line_stride;
  /// Which of the right operand's matrices the group uses.
  Index right_batch;
  /// The anchor's element for a group, row and column.
  Index result;
};

void emit_product(Step& step, const CpuTarget& cpu, const Product& product);

/// Finishes one row of a panel. The scope binds every axis but the column.
using RowEpilogue = std::function<void(const Scope& row, const Ptr& sums)>;
void emit_epilogue(const Step::Store& epilogue, const Size& column, const TileShape& tile,
                   const Val& panel, const std::function<void(const RowEpilogue&)>& for_each_row);

}  // namespace tenon
