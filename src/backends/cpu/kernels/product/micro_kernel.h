// The innermost loops of a product: one register tile, along one slab of the depth.
#pragma once

#include "backends/cpu/kernels/product/left_source.h"

namespace tenon {

/// The part of a panel that a run of tiles is working on.
struct Slab {
  Val begin;  ///< in slices
  Val length;
  Ptr right;
  const SlabPrefetch& prefetch;
};

/// Where in scratch one tile keeps its sums between slabs.
struct ParkedSums {
  Ptr sums;
  Ptr totals;  ///< for `LongSum`
};

class MicroKernel {
 public:
  MicroKernel(const Product& product, const Blocking& blocking, const LeftSource& left)
      : p_(product), blocking_(blocking), left_(left) {}

  /// Adds the slab's terms to the sums of `height` rows. `ahead` is their share of the next slab.
  void add_slab(const Scope& matrix, const Val& first_row, int height, const Slab& slab,
                const Ptr& ahead, const ParkedSums& parked) const;
  /// The whole sums of a lone row, for `count` panels from `panel`, one after another.
  void multiply_one_row(const Scope& matrix, const RightSource& right, const Val& panel,
                        const Val& count, const ParkedSums& parked) const;

 private:
  /// What the depth loops of one tile share.
  struct Sweep {
    const RegisterTile& tile;
    const Slab& slab;
    Ptr ahead;
    Ptr totals;
  };

  /// `before` counts the positions of the outer levels that the slab has been through.
  void along_depth(const Sweep& sweep, const LeftSource::Rows& rows, std::size_t level,
                   const Val& before) const;
  /// `count` steps of the innermost axis from `start`, which are the slab's from `before`.
  void along_run(const Sweep& sweep, const LeftSource::Rows& rows, const Val& start,
                 const Val& count, const Val& before) const;
  int unrolling_for(const RegisterTile& tile, const Val& steps) const;

  const Product& p_;
  const Blocking& blocking_;
  const LeftSource& left_;
};

}  // namespace tenon
