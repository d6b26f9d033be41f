// One node as a kernel family sees it: its operands in memory, and its elements as expressions.
#pragma once

#include "codegen/kernel_call.h"
#include "codegen/loop.h"
#include "codegen/scope.h"
#include "tenon/ir/op.h"

namespace tenon {

class Step final : public ElementSource {
 public:
  Step(const Node& node, std::vector<Layout> layouts, KernelBuilder& builder, KernelCall& call);

  KernelBuilder& builder;
  /// The family fills in `tiles`, `work` and `kind`.
  KernelCall& call;

  /// The node, or if it is fused, the one in it that gives the first result.
  const Node& root() const { return *root_; }
  /// The tuned operators among them. Expressions see their results as Accumulators. Several differ
  /// only in their right operands.
  const std::vector<const Node*>& anchors() const { return anchors_; }
  const Node* anchor() const { return anchors_.empty() ? nullptr : anchors_[0]; }

  bool is_in_memory(const Value* input) const { return slots_.contains(input); }
  /// Where `input`, of the root or the anchor, lies.
  Ptr pointer(const Value* input) const {
    return builder.operand(slots_.at(input), input->dtype());
  }
  const Layout& layout(const Value* input) const { return layouts_[slots_.at(input)]; }

  /// A part of the thread's scratch that starts on a cache line, and that nothing else uses.
  struct Scratch {
    DType dtype;
    Size start;

    /// As a Load, so that expressions can read it and a Store can write it.
    Expr element(const Size& index) const;
  };
  Scratch reserve(DType dtype, const Size& elements);
  /// The same as a pointer. It must be asked for outside any loop or branch.
  Ptr scratch(DType dtype, const Size& elements);

  /// As a Load that names the place, for a family that writes its results itself.
  Expr result_at(std::size_t result, const Index& index) const;

  /// A write of a result: `target` is a Load that names the place.
  struct Store {
    Expr target;
    Expr value;
  };
  /// One for each result. All results have the same shape.
  using Stores = std::vector<Store>;

  /// Of a step without an anchor: axes over all its writes, and the writes. It also fills in the
  /// call's `kind`, `work` and `flops`.
  std::pair<Index, Stores> whole_nest();
  /// Of whatever the epilogue makes of the anchors' elements at `index`, which a Scope is given as
  /// its accumulators.
  Stores epilogue_at(const Index& index);
  /// The same of `element`, which computes the one anchor's.
  Stores epilogue_of(const Expr& element, const Index& index);

  Expr read(const Value& value, const Index& index) override;
  Expr load(const Value& value, const std::vector<Expr>& index, const Expr& guard) override;
  Expr checked(const Node& node, const Expr& index, const Size& extent) override;
  Index new_axes(const Shape& extents, const Index& index = {}) override;

 private:
  Stores stores_at(const Index& index);
  Stores stores_after_anchors(const Index& index);
  Expr access(int slot, DType dtype, const std::vector<Expr>& index, const Expr& guard) const;

  const Node* root_;
  std::vector<const Node*> anchors_;
  std::vector<Value*> results_;
  std::vector<Layout> layouts_;
  std::map<const Value*, int> slots_;
  std::map<std::pair<const Value*, Index>, Expr> elements_;
  std::map<const Value*, Expr> accumulators_;
  int next_axis_ = 0;
};

}  // namespace tenon
