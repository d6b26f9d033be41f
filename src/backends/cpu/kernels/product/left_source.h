// Where a product's left operand comes from. It is read where it lies, an element at a time: in
// memory, or in a block of scratch that another family has computed.
#pragma once

#include "backends/cpu/kernels/product/blocking.h"
#include "backends/cpu/kernels/product/joined_groups.h"

namespace tenon {

class LeftSource {
 public:
  /// The rows of one tile. Each scope binds its row, and the depth axes that have been entered.
  struct Rows {
    std::vector<Scope> scopes;
    std::vector<Ptr> starts;
    Val offset;  ///< from each start, along the depth
    bool checks_padding;
  };
  /// The same, at the start of a run along the innermost depth axis.
  struct Run {
    std::vector<Ptr> starts;
    /// For each row, whether it lies outside the padding. Empty if the starts see to that.
    std::vector<Val> is_inside;
    /// False only if all rows are in the padding, and that is worth knowing.
    Val has_terms;
    Ptr next_tile;  ///< what to prefetch
  };

  LeftSource(Step& step, const Product& product, const Blocking& blocking);

  /// Once, before any tile.
  void prepare() const;

  /// May call `use` twice, under a branch: for rows that need no test of the padding, and for any.
  void for_rows(const Scope& matrix, const Val& first, int count,
                const std::function<void(const Rows&)>& use) const;
  /// At `position` along an outer depth axis.
  Rows at(const Rows& rows, const Loop& axis, const Val& position) const;
  Run run_from(const Rows& rows, const Val& first_step) const;
  /// One lane for the instruction, of which only the first `count` elements are read.
  Val lane(const Run& run, int row, const Val& step, int64_t count) const;
  void prefetch(const Run& run, const Val& step) const;
  /// Whether `lane` needs its step to be a constant.
  bool needs_constant_steps() const { return joined_.count > 1 && joined_.is_shuffled(); }

  /// Whether `single_lane` can read a lone row.
  bool is_plain() const;
  Val single_lane(const Scope& matrix, const Val& step) const;

 private:
  bool is_guarded() const;
  /// A tap in the padding then reads a run of zeros, and the innermost loop tests nothing.
  bool pads_with_a_run() const { return is_guarded() && inner_stride_ == instruction_.depth; }
  Val is_interior(const Scope& first, const Scope& last) const;
  Ptr base() const { return b_.operand(element_->slot, element_.dtype()); }

  KernelBuilder& b_;
  const Product& p_;
  const MatrixInstruction& instruction_;
  TileShape tile_;
  Expr element_;
  Expr guard_;
  Size inner_stride_;
  JoinedGroups joined_;
  Size zero_lanes_;
  Ptr zeros_;
};

}  // namespace tenon
