// The sink of a tuned kernel: what becomes of its sums on their way to the step's results.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "codegen/step.h"

namespace tenon {

class Epilogue {
 public:
  /// Finishes one row of a panel, given its sums for each anchor. The scope binds every axis but
  /// the column.
  using Row = std::function<void(const Scope& row, const std::vector<Ptr>& sums)>;

  /// For the anchors' elements at `index`.
  Epilogue(Step& step, const Index& index) : stores_(step.epilogue_at(index)) {}

  /// Each scope holds one vector of the sums.
  void finish(std::span<Scope> vectors) const;
  /// `for_each_row` is called once for whole panels and once for a partial one, if there are both.
  void finish_panel(const Loop& column, const TileShape& tile, const Val& panel,
                    const std::function<void(const Row&)>& for_each_row) const;

 private:
  std::vector<Step::Store> stores_;
};

}  // namespace tenon
