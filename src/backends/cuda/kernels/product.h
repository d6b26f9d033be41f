// A batch of matrix products, each of whose results is the dot product of a row of the left operand
// and a row of the right one. Matmul and convolution differ only in where the elements lie.
#pragma once

#include "backends/cuda/kernels/gpu_builder.h"
#include "codegen/step.h"

namespace tenon {

struct RowProduct {
  /// The element at `position` in run `run` of the depth.
  using Operand = std::function<Expr(const Size& group, const Size& row, const Size& run,
                                     const Size& position)>;

  Size groups;
  Size rows;
  Size columns;
  /// The depth is made of runs that may each lie side by side in memory, as a tap's channels do.
  Size runs;
  Size run_length;
  Operand left;
  Operand right;
  /// Where a sum lies in the anchor's result.
  std::function<Index(const Size& group, const Size& row, const Size& column)> result;

  Size depth() const { return runs * run_length; }
};

void emit_row_product(Step& step, GpuBuilder& b, const RowProduct& product);

}  // namespace tenon
