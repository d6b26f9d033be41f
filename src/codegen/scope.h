// Lowers expressions to kernel values. A Scope knows the values of some loop axes. At most one axis
// runs across the lanes of a vector; a value is a vector exactly if it depends on that axis.
#pragma once

#include <unordered_map>

#include "codegen/kernel_builder.h"

namespace tenon {

class Scope {
 public:
  explicit Scope(KernelBuilder& builder) : builder_(builder) {}

  KernelBuilder& builder() const { return builder_; }

  /// An inner scope, which must not outlive this one.
  Scope inner() const;
  /// The same, with one more axis bound. An axis that is 0 binds nothing.
  Scope with(const Size& axis, const Val& value) const;
  /// The same, with `axis` running across `lanes` lanes from `first`.
  Scope with_lanes(const Size& axis, const Val& first, int lanes, const Mask& mask = {}) const;
  /// The same from a multiple of `lanes`, which lets accesses be proved aligned. With one lane, or
  /// an axis that is 0, it is `with`.
  Scope with_aligned_lanes(const Size& axis, const Val& first, int lanes) const;
  void bind(const Size& axis, const Val& value);
  /// Moves a bound axis on by a constant. The constant goes into each size before it is emitted, so
  /// that equal addresses become equal code. Nothing that depends on the axis may have been
  /// emitted.
  void shift(const Size& axis, int64_t steps);
  /// Gives `expr` a value here and in inner scopes.
  void define(const Expr& expr, const Val& value);
  /// Says that `row` holds `expr` for each position of `axis`, so that a vector along it is loaded.
  void define_along(const Expr& expr, const Size& axis, const Ptr& row);
  /// The sums of each of the step's anchors.
  void set_accumulators(std::vector<Val> values) { accumulators_ = std::move(values); }

  /// Each node is emitted once in a scope, and inner scopes reuse it.
  Val operator()(const Expr& expr);
  /// The value in the first lane.
  Val scalar(const Size& size) const { return evaluate(size, false); }
  /// Emits now the parts of `expr` that no inner loop will change.
  void hoist(const Expr& expr);
  /// `target` is a Load that names the place.
  void store(const Expr& target, const Val& value);
  /// Where the first lane of a Load lies, whatever its guard says.
  Ptr address(const Expr& access);
  /// Whether the lanes of a Load lie side by side from an address that is a multiple of `bytes`.
  bool is_aligned_run(const Expr& access, int64_t bytes) const;

  /// Runs `axis` from `begin` to `end` a vector at a time, the last under a mask if it must be. The
  /// two differ by `extent_of(axis)` modulo the lanes.
  void for_lanes(const Size& axis, const Val& begin, const Val& end, int lanes,
                 const std::function<void(Scope&)>& body) const;

  const Mask& mask() const { return mask_; }
  int lanes() const { return lanes_; }
  bool varies(const Expr& expr) const { return (expr->free_axes & vector_axis_.axes()) != 0; }

 private:
  struct StoredRow {
    Expr expr;
    Size axis;
    Ptr elements;
  };

  const Val* find(const Expr& expr) const;
  Val emit(const Expr& expr);
  Val emit_load(const Expr& expr);
  Val emit_checked(const Expr& expr);
  Val evaluate(const Size& size, bool across_lanes) const;
  Val evaluate(const Atom& atom, bool across_lanes) const;
  /// Without its shift.
  Val position_of(const Atom& axis, bool across_lanes) const;
  /// The distance between the addresses of two lanes, if it is the same for all.
  std::optional<Size> lane_stride(const Expr& access) const;

  KernelBuilder& builder_;
  const Scope* outer_ = nullptr;
  std::map<int, Val> axes_;
  std::map<int, int64_t> shifts_;
  AxisSet bound_ = 0;
  Size vector_axis_;
  int lanes_ = 1;
  bool starts_at_multiple_ = false;
  Mask mask_;
  std::vector<Val> accumulators_;
  std::vector<StoredRow> stored_rows_;
  std::unordered_map<const ExprNode*, std::pair<Expr, Val>> emitted_;
};

/// Computes `value` in each scope before the first store. LLVM cannot tell that operands are apart,
/// so it would move no load past one.
void store_together(std::span<Scope> scopes, const Expr& target, const Expr& value);

}  // namespace tenon
