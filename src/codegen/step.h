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

  /// The node, or if it is fused, the one in it that gives the first result.
  const Node& root() const { return *root_; }
  /// The tuned operator among them, if any. Expressions see its result as the Accumulator.
  const Node* anchor() const { return anchor_; }

  bool is_in_memory(const Value* input) const { return slots_.contains(input); }
  /// Where `input`, of the root or the anchor, lies.
  Ptr pointer(const Value* input) const {
    return builder.operand(slots_.at(input), input->dtype());
  }
  const Layout& layout(const Value* input) const { return layouts_[slots_.at(input)]; }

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
  /// What stands for the anchor's element at `index`, until a Scope is given its value.
  Expr accumulator_at(const Index& index) const;
  /// Of whatever the epilogue makes of `element`, which is the anchor's at `index`.
  Stores epilogues_of(const Expr& element, const Index& index);
  /// The same of the accumulator, in a kernel that stores one result.
  Store epilogue_at(const Index& index) { return epilogues_of(accumulator_at(index), index)[0]; }

  Expr read(const Value& value, const Index& index) override;
  Expr load(const Value& value, const std::vector<Expr>& index, const Expr& guard) override;
  Expr checked(const Node& node, const Expr& index, const Size& extent) override;
  Index new_axes(const Shape& extents, const Index& index = {}) override;

 private:
  Stores stores_at(const Index& index);
  Expr access(int slot, DType dtype, const std::vector<Expr>& index, const Expr& guard) const;

  const Node* root_;
  const Node* anchor_;
  std::vector<Value*> results_;
  std::vector<Layout> layouts_;
  std::map<const Value*, int> slots_;
  std::map<std::pair<const Value*, Index>, Expr> elements_;
  std::optional<Expr> accumulator_;
  int next_axis_ = 0;
};

}  // namespace tenon
