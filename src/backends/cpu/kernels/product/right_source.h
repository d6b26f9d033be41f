// Where a product's right operand comes from. Whatever that is, the microkernel sees panels: for
// each step along the depth, one row as wide as the register tile.
#pragma once

#include "backends/cpu/kernels/product/product.h"

namespace tenon {

/// A core reads memory fastest from a few places at once, which its own prefetcher then follows.
inline constexpr int64_t most_streams = 4;

/// Some steps of one panel, in the matrix that the scope binds.
struct PanelPart {
  const Scope& scope;
  Val panel;
  Val first;
  Val steps;
};

class RightSource {
 public:
  /// Gives one vector of a row of a panel.
  using Row = std::function<Val(int vector)>;
  /// Takes a row, and its number in the part.
  using RowUse = std::function<void(const Val& step, const Row& row)>;

  RightSource(DType lane_type, int64_t slab_bytes)
      : lane_type_(lane_type), slab_bytes_(slab_bytes) {}
  virtual ~RightSource() = default;

  /// Of what one lane loads in a step.
  DType lane_type() const { return lane_type_; }
  /// How large a slab had best be.
  int64_t slab_bytes() const { return slab_bytes_; }
  /// A slab is a multiple of this many slices.
  virtual int64_t bundle() const { return 1; }
  /// If not, each slab is made in scratch.
  virtual bool is_stored() const { return false; }
  virtual bool gains_by_prefetching() const { return true; }

  /// `scratch` has room for the part, and for a vector's lanes of further rows.
  virtual Ptr slab(const PanelPart& part, const Ptr& scratch) const = 0;
  /// The memory to prefetch while that slab is in use.
  virtual Ptr ahead(const PanelPart& part, const Ptr& slab) const = 0;
  /// The bytes from one row of that memory to the next, or 0 if it is all in one piece.
  virtual Size row_distance() const { return 0; }
  /// The bytes of it for each column, in each step.
  virtual int64_t memory_per_step() const { return bytes_of(lane_type_); }

  /// A single left row uses each weight once, so it needs no slab. This is how many panels the
  /// source can hand straight to the registers, side by side, or 0 if it cannot.
  virtual int streams() const { return 0; }
  /// Of `count` panels from the part's, as one wide row. Past those, the last repeats.
  virtual void stream(const PanelPart& part, const Val& count, const RowUse& use) const;

 private:
  DType lane_type_;
  int64_t slab_bytes_;
};

using RightSources = std::vector<std::unique_ptr<const RightSource>>;

/// One for each anchor of the step.
RightSources right_sources(Step& step, const CpuTarget& cpu, const Product& product,
                           const MatrixInstruction& instruction, const TileShape& tile);

}  // namespace tenon
