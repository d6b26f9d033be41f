// The online softmax, which both ways of computing attention on a GPU share.
//
// The warps of a block split the keys. For each query, each leaves a partial result in shared
// memory: its largest score, the total of its weights relative to that score, and its weighted sums
// of values. The block merges those in a fixed order. Nothing before that point looks for special
// cases: they all end in a result that is not finite, which is then worked out again with care.
#pragma once

#include "backends/cuda/kernels/gpu_builder.h"
#include "codegen/attention_step.h"

namespace tenon {

/// Of two scores. It may drop a NaN, which reaches the total either way.
Val larger_score(const Val& a, const Val& b);

/// The weights of one query's keys so far, relative to the largest of their scores.
class RunningSoftmax {
 public:
  RunningSoftmax(GpuBuilder& b, DType dtype);

  /// Makes room for scores up to `score`. Returns the factor by which earlier weights shrink.
  Val raise_to(const Val& score) const;
  /// Counts `times` keys of this score, and returns the weight of one.
  Val weigh(const Val& score, const std::optional<Val>& times = {}) const;

  Var largest;
  Var total;
};

/// The partial results of a block, which lie at the start of its shared memory.
class PartialResults {
 public:
  /// `count` of them, each with the sums of `width` features and then `padding` unused elements.
  PartialResults(GpuBuilder& b, const AttentionStep& attention, int count, int width, int padding);

  void store_weights(const Val& number, const Val& largest, const Val& total) const;
  /// `feature` is a multiple of the lanes of `sums`.
  void store_sums(const Val& number, const Val& feature, const Val& sums) const;

  /// What a block computes. Partial result `split * rows + row` is for query `first_query + row`.
  struct Tile {
    Val first_query;
    Val rows;
    Val first_feature;
    Val splits;
    int most_splits;
  };
  /// Merges the splits and runs the epilogue, between two barriers. `head` binds that axis.
  void finish(const Scope& head, const Tile& tile) const;

 private:
  Ptr sums_at(const Val& number, const Val& feature, int lanes) const;
  Ptr weights_at(const Val& number) const;
  Val merged(const Scope& place, const Tile& tile, const Val& row, const Val& feature) const;

  GpuBuilder& b_;
  const AttentionStep& a_;
  int count_;
  int width_;
  int pitch_;
  Ptr start_;
};

/// The most elements of `dtype`, up to a chunk, that are sure to divide `extent`.
int lanes_dividing(const Size& extent, DType dtype);

}  // namespace tenon
