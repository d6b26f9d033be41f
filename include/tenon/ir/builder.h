// Adds nodes to a graph. Each is typed as it is made, so a graph is never half inferred.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

/// Integer tensors of up to this many elements are tracked as sizes.
inline constexpr int64_t max_tracked_elements = 64;

class Builder {
 public:
  /// New nodes go in front of `before`, and stand for the user's nodes in `origins`.
  Builder(IrGraph& graph, Node& before, std::vector<Origin> origins = {})
      : graph_(&graph), before_(&before), origins_(std::move(origins)) {}
  /// Appends to the graph's body.
  explicit Builder(IrGraph& graph) : Builder(graph, graph.body().yield()) {}

  IrGraph& graph() const { return *graph_; }
  Region& region() const { return *before_->parent(); }
  const std::vector<Origin>& origins() const { return origins_; }
  /// The nodes that this builder has made, in order.
  const std::vector<Node*>& created() const { return created_; }

  /// Infers the node's results and inserts it. Attributes that are left out take their defaults.
  Node& insert(std::unique_ptr<Node> node);
  Node& node(std::string_view op, const std::vector<Value*>& inputs, Attributes attributes = {});
  /// The result of a one-result operator. Arithmetic on known sizes is done here and now.
  Value* add(std::string_view op, const std::vector<Value*>& inputs, Attributes attributes = {});

  Value* constant(Tensor tensor);
  Value* scalar(DType dtype, double value);
  /// An integer tensor whose elements are sizes.
  Value* sizes(DType dtype, const Ints& shape, std::vector<Size> elements);

  /// Fails now if the check cannot pass, and leaves it for the run if it may not.
  void require(const Check& check);

 private:
  IrGraph* graph_;
  Node* before_;
  std::vector<Origin> origins_;
  std::vector<Node*> created_;
};

/// Null unless the value is a Constant.
const Tensor* constant_in(const Value* value);
/// The number in a constant of one element.
std::optional<double> scalar_in(const Value* value);
/// The elements of a small integer tensor, if they are known at compile time.
std::optional<std::vector<Size>> sizes_in(const Value* value);

}  // namespace tenon
