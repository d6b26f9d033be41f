// Writes a step's results for each position of some axes.
//
// The axes divide into rows and the rest. A row has a team of threads, which first computes the
// reductions that are the same for the whole row, and then shares out the rest. Where there are no
// such reductions, a row is one vector of elements, and its team one thread.
#pragma once

#include "backends/cuda/kernels/team.h"
#include "codegen/step.h"

namespace tenon {

class Nest {
 public:
  Nest(GpuBuilder& b, Index axes, const Step::Stores& stores);

  Size tiles() const;
  void emit() const;

 private:
  /// A reduction that the team computes.
  struct Shared {
    Expr reduction;
    Expr term;
    Sweep terms;
  };

  void plan_elements(const Index& axes);
  void plan_rows(const Index& axes, const Expr& widest);
  int lanes_to_store(const Index& axes) const;

  GpuBuilder& b_;
  /// The first result guides the plan, as the others are computed from it.
  Step::Stores stores_;
  Sweep rows_;
  Sweep rest_;
  std::vector<Shared> shared_;
  std::optional<RowTeam> team_;
};

}  // namespace tenon
