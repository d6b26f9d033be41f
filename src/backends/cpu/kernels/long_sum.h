// Keeps the error of a register tile's sums from growing with their length.
//
// A running total in f32 rounds each new term to its own last place, so a long one drifts and
// finally stalls. Here the registers hold only a part of the sum at a time, and the parts are added
// in f64. Where a part ends depends on the step's number alone, never on threads or tile heights.
#pragma once

#include "backends/cpu/kernels/register_tile.h"

namespace tenon {

class LongSum {
 public:
  /// For sums of `dtype` that take `steps` steps in all, in tiles of up to `elements` elements.
  LongSum(DType dtype, Size steps, int64_t elements);

  /// Whether the sums may have several parts. If not, this class emits nothing of its own.
  bool has_parts() const { return has_parts_; }
  /// What each tile that is under way needs. It is a multiple of the widest vector.
  int64_t scratch_bytes() const;

  /// Adds `count` steps to a tile that has had `done` steps. `add_steps` emits those from `first`,
  /// which counts from 0. After the last step of all, the tile holds its whole sums.
  void add(const RegisterTile& tile, const Ptr& scratch, const Val& done, const Val& count,
           const std::function<void(const Val& first, const Val& count)>& add_steps) const;
  /// All the steps, in a loop whose body is written out `unrolling` times.
  void add_all(const RegisterTile& tile, const Ptr& scratch, const Val& count, int unrolling,
               const std::function<void(const Val& step)>& add_step) const;

 private:
  void add_parts(const RegisterTile& tile, const Ptr& scratch, const Val& done, const Val& count,
                 const Val& total,
                 const std::function<void(const Val&, const Val&)>& add_steps) const;
  void end_part(const RegisterTile& tile, const Ptr& scratch, const Val& is_first,
                const Val& is_last) const;

  DType dtype_;
  Size steps_;
  int64_t elements_;
  bool has_parts_;
};

}  // namespace tenon
