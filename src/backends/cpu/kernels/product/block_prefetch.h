// What one tile of a product of blocks prefetches.
//
// The tiles of a run share the next slab by their heights, as they share the time, so that memory
// is busy at an even pace. A lone tile or row only stays ahead of itself.
#pragma once

#include "backends/cpu/kernels/product/micro_kernel.h"

namespace tenon {

class BlockPrefetch {
 public:
  /// The slab has `units` units of `unit_bytes`.
  BlockPrefetch(const Blocking& blocking, const Slab& slab, const Val& units, int64_t unit_bytes,
                const Val& first_row, int height);

  /// The tile calls both, and one of them does its share.
  void before_unit(const Val& unit) const;
  void in_step(const Val& unit, int64_t step) const;
  /// For the other parts of the weights.
  void touch(const Ptr& address) const;

 private:
  bool is_wanted_;
  bool is_whole_tile_;
  CacheLevel level_ = CacheLevel::L1;
  int64_t lines_;  // in a unit
  Ptr start_;
  Val stride_;  // the bytes to fetch for each unit
};

}  // namespace tenon
