// The size of a patch's inputs, in cells of two pixels along each transformed axis. Every output's
// window holds one whole cell of each whole group of taps.
#pragma once

#include "backends/cpu/ops/winograd.h"
#include "codegen/kernel_builder.h"

namespace tenon {

class Magnitudes {
 public:
  Magnitudes(KernelBuilder& builder, const Patch& patch, int lanes);

  void add(int row, int column, const Val& x, const Val& importance) const;
  /// After the inputs of each group of taps.
  void end_group(const Val& is_whole) const;
  /// Whether no input dwarfs the window of any of the first `rows` x `columns` outputs.
  Val are_even(const Val& rows, const Val& columns) const;

 private:
  int columns_;  // of cells
  // By cell. With one group of taps, the first is all that is needed.
  std::vector<Var> of_group_;
  std::vector<Var> of_whole_groups_;
  std::vector<Var> of_all_groups_;
};

}  // namespace tenon
