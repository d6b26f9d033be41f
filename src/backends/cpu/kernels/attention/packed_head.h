// A head's operands in the form that the register tile multiplies. The keys are transposed into
// scratch once for all of its tiles. For a dot product of bf16, all three are rounded on the way
// into scratch, with two neighbours along each sum in a lane.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "backends/cpu/kernels/attention/head.h"

namespace tenon {

class PackedHead {
 public:
  /// Before any loop. `padded_features` is a multiple of the lanes.
  PackedHead(const AttentionStep& step, const MatrixInstruction& instruction, const TileShape& tile,
             const Size& padded_features);

  /// Packs what the last head does not share with this one, as grouped heads do.
  void enter(const Head& head) const;

  /// For each step along the depth, a row as wide as the tile. `key` starts a vector.
  Ptr panel_of(const Val& key) const;
  /// Gives what one lane takes in a step, for the queries from `first` that `rows` number.
  std::function<Val(int row, const Val& step)> queries(const Head& head, const Val& first,
                                                       const std::vector<Val>& rows) const;
  /// Only with pairs: a vector of the values of two keys.
  Val pair_of_values(const Val& pair, const Val& feature) const;

 private:
  bool has_pairs() const { return group_ > 1; }
  void pack_keys(const Head& head) const;
  void pack_strided_keys(const Head& head) const;
  void pack_values(const Head& head) const;

  const AttentionStep& a_;
  KernelBuilder& b_;
  int group_;
  TileShape tile_;
  Size steps_;  // along the depth, filled up to whole vectors
  Size padded_features_;
  Ptr keys_;
  Ptr values_;
  Ptr queries_;
  Var keys_offset_;
  Var values_offset_;
};

}  // namespace tenon
