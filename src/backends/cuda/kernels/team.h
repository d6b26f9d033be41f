// The threads of a block that compute one row's reductions together.
#pragma once

#include "backends/cuda/kernels/gpu_builder.h"
#include "backends/cuda/kernels/sweep.h"

namespace tenon {

class RowTeam {
 public:
  /// What neighbouring threads are, which is whatever lies side by side in memory.
  enum class Neighbours : std::uint8_t { OneTeam, DifferentTeams };

  /// `size` is a power of two.
  RowTeam(GpuBuilder& b, int size, Neighbours neighbours);

  int size() const { return size_; }
  int teams_in_a_block() const { return b_.threads() / size_; }
  /// Which team of the block this thread is in, and its place there.
  Val number() const;
  Val member() const;

  /// Folds `term` over the positions of `terms`, in an order that the shapes alone fix. Each member
  /// gets the result. All threads of the block must take part.
  Val reduce(Scope& row, ExprKind combine, const Sweep& terms, const Expr& term) const;

 private:
  Val own_share(Scope& row, ExprKind combine, const Sweep& terms, const Expr& term) const;
  Val across_members(ExprKind combine, Val x) const;

  GpuBuilder& b_;
  int size_;
  int stride_;  // between the thread numbers of two members
};

}  // namespace tenon
