#include "codegen/step.h"

#include <algorithm>

#include "support/error.h"
#include "support/tensor_data.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

Expr always() { return Expr::integer(DType::Bool, 1); }

std::optional<Expr> immediate(const Value& value) {
  const Tensor* tensor = constant_in(&value);
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return is_float(value.dtype()) ? Expr::number(value.dtype(), number_at(*tensor, 0))
                                 : Expr::integer(value.dtype(), integer_at(*tensor, 0));
}

struct Cost {
  Size operations;
  bool reduces = false;
};

/// Of the whole nest. A node runs once for each value of the axes that it depends on.
Cost cost_of(const Expr& root, const Index& outer) {
  std::set<Size> axes(outer.begin(), outer.end());
  constexpr int64_t operations_in_a_call = 12;
  Cost cost;
  std::map<AxisSet, int64_t> operations;
  for_each_node({&root, 1}, [&](const Expr& expr) {
    operations[expr->free_axes] += expr->kind == ExprKind::Call ? operations_in_a_call : 1;
    axes.insert(expr->axes.begin(), expr->axes.end());
    cost.reduces = cost.reduces || expr->kind == ExprKind::Reduce;
  });
  for (const auto& [used, count] : operations) {
    Size times = count;
    for (const Size& axis : axes) times *= (used & axis.axes()) != 0 ? extent_of(axis) : 1;
    cost.operations += times;
  }
  return cost;
}

}  // namespace

Step::Step(const Node& node, std::vector<Layout> layouts, KernelBuilder& builder, KernelCall& call)
    : builder(builder), call(call), layouts_(std::move(layouts)) {
  for (Layout& layout : layouts_) layout.offset = 0;
  const bool is_fused = node.op().form == Form::Fused;
  const std::vector<Value*> operands = is_fused ? node.region().parameters() : node.inputs();
  results_ = is_fused ? node.region().results() : node.outputs();
  root_ = results_[0]->producer();
  if (node.op().form == Form::Family) anchors_.push_back(&node);
  for (const Node* member : is_fused ? node.region().nodes() : std::vector<Node*>()) {
    if (member->op().form == Form::Family) anchors_.push_back(member);
  }
  for (int slot = 0; slot < std::ssize(operands); ++slot) slots_.emplace(operands[slot], slot);
}

Expr Step::access(int slot, DType dtype, const std::vector<Expr>& index, const Expr& guard) const {
  Size known = 0;
  Expr from_data = Size(0);
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const Size& stride = layouts_[slot].strides[axis];
    if (const Size* position = index[axis].as_size()) {
      known += *position * stride;
    } else {
      from_data = from_data + index[axis] * stride;  // also if the stride is 0, to keep its check
    }
  }
  return Expr(ExprNode{.kind = ExprKind::Load,
                       .dtype = dtype,
                       .operands = {from_data, guard},
                       .size = known,
                       .slot = slot});
}

Expr Step::load(const Value& value, const std::vector<Expr>& index, const Expr& guard) {
  if (slots_.contains(&value)) return access(slots_.at(&value), value.dtype(), index, guard);
  // A scalar that was fused in has no memory. Its index must still be checked.
  Expr is_valid = guard;
  for (const Expr& position : index) is_valid = is_valid & less_equal(0, position);
  return select(is_valid, immediate(value).value(), Expr::number(value.dtype(), 0));
}

Expr Step::read(const Value& value, const Index& index) {
  if (std::optional<Expr> number = immediate(value)) return *number;
  if (accumulators_.contains(&value)) return accumulators_.at(&value);
  const std::pair key{&value, index};
  if (!elements_.contains(key)) {
    const Node* producer = value.producer();
    elements_.emplace(key, slots_.contains(&value)
                               ? load(value, as_exprs(index), always())
                               : producer->op().element({*producer, index, *this}));
  }
  return elements_.at(key);
}

Expr Step::checked(const Node& node, const Expr& index, const Size& extent) {
  // The shape of a packed table would mean nothing to the model's author.
  const std::string table =
      node.op().is_unpacking ? extent.str() + " rows" : node.input()->type.str();
  const std::string message =
      fmt::format("{}: an index is out of range for {}", node.label(), table);
  const auto slot = static_cast<int>(std::ranges::find(call.errors, message) - call.errors.begin());
  if (slot == std::ssize(call.errors)) call.errors.push_back(message);
  return Expr(ExprNode{.kind = ExprKind::Checked,
                       .dtype = DType::I64,
                       .operands = {index},
                       .size = extent,
                       .slot = slot});
}

Index Step::new_axes(const Shape& extents, const Index& /*index*/) {
  Index axes = index_over(extents, next_axis_);
  next_axis_ += static_cast<int>(extents.size());
  return axes;
}

Expr Step::result_at(std::size_t result, const Index& index) const {
  const auto slot = static_cast<int>(layouts_.size() - results_.size() + result);
  return access(slot, results_[result]->dtype(), as_exprs(index), always());
}

Step::Stores Step::stores_at(const Index& index) {
  Stores stores;
  auto slot = static_cast<int>(layouts_.size() - results_.size());
  for (const Value* result : results_) {
    const Update write = root_->op().form == Form::Update
                             ? root_->op().update({*root_, index, *this})
                             : Update{as_exprs(index), read(*result, index)};
    stores.push_back({access(slot++, result->dtype(), write.index, always()), write.value});
  }
  return stores;
}

std::pair<Index, Step::Stores> Step::whole_nest() {
  const bool is_update = root_->op().form == Form::Update;
  const Value& domain = *(is_update ? root_->input(root_->op().update_domain) : root_->output());
  const Index axes = new_axes(domain.shape());
  const Stores stores = stores_at(axes);
  const Cost cost = cost_of(stores[0].value, axes);
  call.kind = is_update ? "scatter" : cost.reduces ? "reduction" : "elementwise";
  call.work = cost.operations + domain.type.count();
  call.flops = cost.operations;
  return {axes, stores};
}

Step::Stores Step::epilogue_at(const Index& index) {
  for (int slot = 0; slot < std::ssize(anchors_); ++slot) {
    const Value* sums = anchors_[slot]->output();
    const ExprNode accumulator{
        .kind = ExprKind::Accumulator, .dtype = sums->dtype(), .slot = slot, .axes = index};
    accumulators_.insert_or_assign(sums, Expr(accumulator));
  }
  return stores_after_anchors(index);
}

Step::Stores Step::epilogue_of(const Expr& element, const Index& index) {
  accumulators_.insert_or_assign(anchor()->output(), element);
  return stores_after_anchors(index);
}

Step::Stores Step::stores_after_anchors(const Index& index) {
  elements_.clear();  // what was read of an earlier epilogue depends on its accumulators
  return stores_at(reshape_index(index, anchor()->output()->shape(), root_->output()->shape()));
}

Expr Step::Scratch::element(const Size& index) const {
  return Expr(ExprNode{.kind = ExprKind::Load,
                       .dtype = dtype,
                       .operands = {Size(0), always()},
                       .size = start + index,
                       .slot = KernelBuilder::scratch_slot});
}

Step::Scratch Step::reserve(DType dtype, const Size& elements) {
  const Size start = floor_div(call.scratch_bytes, bytes_of(dtype));
  call.scratch_bytes += ceil_div(elements * bytes_of(dtype), buffer_alignment) * buffer_alignment;
  return {dtype, start};
}

Ptr Step::scratch(DType dtype, const Size& elements) {
  return builder.scratch(dtype) + builder.size(reserve(dtype, elements).start);
}

}  // namespace tenon
