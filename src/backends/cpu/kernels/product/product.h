// What matmul and convolution share: for each of several matrices, a left operand of rows x depth
// times a packed right operand of depth x columns, and then the epilogue.
//
// The kernel is put together from four parts, each with a file of its own. `Blocking` plans the
// loops, a `LeftSource` and a `RightSource` deliver the operands, and the `MicroKernel` multiplies.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "codegen/step.h"

namespace tenon {

struct LeftOperand {
  /// A Load whose offset is linear in the depth. Its guard must hold everywhere if it holds at both
  /// ends of every depth axis.
  Expr element;
  /// Rows come in lines of `line_length`, along which the offset grows by `line_stride`. The guard
  /// holds along a line if it holds at both ends. Unused if the offset is linear in the row.
  Size line_length = 1;
  Size line_stride;
  /// Above 1, the columns are those of so many narrow groups of a convolution. The innermost depth
  /// axis runs over the channels of one, and theirs lie side by side.
  int64_t joined = 1;
  /// Whether so many taps lie in the padding that a tile had better test for them.
  bool skips_padding = false;
  /// If set, the elements lie in scratch, and this computes those of the matrix that is bound.
  std::function<void(const Scope& matrix)> compute_block;
};

struct Product {
  Loop matrix;
  Loop row;
  Loop column;
  /// What is summed over, outermost first, in the order of the packed rows. One step of the
  /// innermost is one instruction, or for blocks one lane of their codes.
  std::vector<Loop> depth;
  /// Unless it is 0, the last step of the innermost takes only this many elements.
  int64_t last_step_depth = 0;
  LeftOperand left;
  /// Which of the right operand's matrices is used.
  Index right_batch;
  /// The anchor's element for a matrix, row and column.
  Index result;

  /// A slice is one position on the outermost depth axis.
  Size slices() const { return depth[0].count(); }
  Size steps_per_slice() const {
    Size steps = 1;
    for (const Loop& inner : std::span(depth).subspan(1)) steps *= inner.count();
    return steps;
  }
};

/// With several anchors, the step multiplies the left operand by the right operand of each.
void emit_product(Step& step, const CpuTarget& cpu, const Product& product);

}  // namespace tenon
