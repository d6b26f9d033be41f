// The loop nest that matmul and convolution share: for each group, a rows x depth matrix that is
// read where it lies, times a packed depth x columns matrix, and then the epilogue.
#pragma once

#include "codegen/step.h"

namespace tenon {

struct Product {
  Size group;  ///< these three are loop axes, or 0 where there is only one
  Size row;
  Size column;
  /// The axes that are summed over, outermost first, in the order of the packed rows.
  Index depth;
  /// The left operand's element: a Load whose offset is linear in the depth axes. Its guard must
  /// hold everywhere if it holds at both ends of every depth axis.
  Expr left;
  /// Where a group's panels start in the packed operand.
  Size right_offset;
  /// The anchor's element for a group, row and column.
  Index result;
};

void emit_product(Step& step, const Product& product);

}  // namespace tenon
