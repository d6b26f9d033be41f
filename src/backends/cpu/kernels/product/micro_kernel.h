// The innermost loops of a product: one register tile, along one slab of the depth.
#pragma once

#include "backends/cpu/kernels/product/blocking.h"

namespace tenon {

/// The part of a panel that a run of tiles is working on.
struct Slab {
  std::size_t anchor;  ///< whose right operand it is
  Val panel;
  Val begin;  ///< in slices
  Val length;
  Ptr right;
  /// How many of the panel's vectors need sums, which in the last panel may not be all.
  int vectors;
  const SlabPrefetch& prefetch;
  /// The weights that are needed after these, and the rows of all the run's tiles.
  Ptr next;
  Val first_row;
  Val rows;
};

/// Where in scratch one tile keeps its sums between slabs.
struct ParkedSums {
  Ptr sums;
  Ptr totals;  ///< for `LongSum`
};

class MicroKernel {
 public:
  virtual ~MicroKernel() = default;

  /// Once, before any tile.
  virtual void prepare() const {}
  /// Adds the slab's terms to the sums of `height` rows. `ahead` is their share of the next slab.
  virtual void add_slab(const Scope& matrix, const Val& first_row, int height, const Slab& slab,
                        const Ptr& ahead, const ParkedSums& parked) const = 0;
  virtual bool takes_lone_rows() const { return false; }
  /// The whole sums of a lone row, for `count` panels from `panel`, one after another.
  virtual void multiply_one_row(const Scope& /*matrix*/, std::size_t /*anchor*/,
                                const Val& /*panel*/, const Val& /*count*/,
                                const ParkedSums& /*parked*/) const {}
};

/// Its sums stay in registers along the whole slab.
std::unique_ptr<MicroKernel> plain_kernel(Step& step, const Product& product,
                                          const Blocking& blocking, const RightSources& rights);
/// For BlockMatMul, whose sums are scaled after each block.
std::unique_ptr<MicroKernel> block_kernel(Step& step, const Product& product,
                                          const Blocking& blocking);

}  // namespace tenon
