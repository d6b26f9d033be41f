// Attention with a block for each query, whose threads split the keys and read them straight from
// global memory. It is the fast way for the few queries of decoding, and takes any sizes and types.
#pragma once

#include "backends/cuda/kernels/attention_softmax.h"

namespace tenon {

class AttentionByRows {
 public:
  AttentionByRows(GpuBuilder& b, const AttentionStep& attention);

  Size tiles() const { return product(a_.batch) * a_.queries * slabs(); }
  void emit(const Val& tile) const;

 private:
  /// What a thread has gathered from the keys of its team.
  struct Progress {
    RunningSoftmax softmax;
    std::vector<Var> sums;
  };

  /// A block computes a slab of this many features.
  int slab_width() const;
  Size slabs() const { return ceil_div(a_.features, slab_width()); }
  /// Where this thread's part number `vector` of a key or a slab starts.
  Val position_of(int vector, int lanes) const;
  std::vector<Val> load_values(const Scope& key, const Val& first_feature) const;
  std::vector<Val> products(const Scope& query, std::span<const Val> keys) const;
  void prefetch_keys(const Scope& query, const Val& first_key, const Val& first_feature) const;
  void add_keys(const Scope& query, const Val& first_key, const Val& first_feature,
                const Progress& progress) const;
  void store_warp(const Progress& progress, const PartialResults& partials) const;

  GpuBuilder& b_;
  const AttentionStep& a_;
  int key_lanes_;
  int value_lanes_;
  /// How many vectors a thread holds of one key, and of its values.
  int key_vectors_;
  int value_vectors_;
  int keys_in_flight_;
};

}  // namespace tenon
