// One node as a kernel family sees it: its operands in memory, and its elements as expressions.
#pragma once

#include "codegen/kernel_call.h"
#include "codegen/scope.h"
#include "tenon/ir/op.h"

namespace tenon {

class Step final : public ElementSource {
 public:
  Step(const Node& node, std::vector<Layout> layouts, KernelBuilder& builder, KernelCall& call);

  KernelBuilder& builder;
  /// The family fills in `tiles`, `work`, `scratch_bytes` and `kind`.
  KernelCall& call;

  /// The node, or the last one in it if it is fused.
  const Node& root() const { return *root_; }
  /// The tuned operator among them, if any. Expressions see its result as the Accumulator.
  const Node* anchor() const { return anchor_; }

  bool is_in_memory(const Value* input) const { return slots_.contains(input); }
  /// Where `input`, of the root or the anchor, lies.
  Ptr pointer(const Value* input) const {
    return builder.operand(slots_.at(input), input->dtype());
  }
  const Layout& layout(const Value* input) const { return layouts_[slots_.at(input)]; }

  /// A write of the result: `target` is a Load that names the place.
  struct Store {
    Expr target;
    Expr value;
  };
  /// Of the root's element at `index`.
  Store store_at(const Index& index);
  /// Of a step without an anchor: axes over all its writes, and the write. It also fills in the
  /// call's `kind`, `work` and `flops`.
  std::pair<Index, Store> whole_nest();
  /// Of whatever the epilogue makes of the anchor's element at `index`.
  Store epilogue_at(const Index& index);
  /// The same, where that element is `element` and not the Accumulator.
  Store epilogue_of(const Expr& element, const Index& index);

  Expr read(const Value& value, const Index& index) override;
  Expr load(const Value& value, const std::vector<Expr>& index, const Expr& guard) override;
  Expr checked(const Node& node, const Expr& index, const Size& extent) override;
  Index new_axes(const Shape& extents, const Index& index = {}) override;

 private:
  Expr access(int slot, DType dtype, const std::vector<Expr>& index, const Expr& guard) const;

  const Node* root_;
  const Node* anchor_ = nullptr;
  std::vector<Layout> layouts_;
  std::map<const Value*, int> slots_;
  std::map<std::pair<const Value*, Index>, Expr> elements_;
  std::optional<Expr> accumulator_;
  int next_axis_ = 0;
};

}  // namespace tenon
