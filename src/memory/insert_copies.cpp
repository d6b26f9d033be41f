#include <unordered_set>

#include "ir/value_names.h"
#include "memory/layouts.h"
#include "memory/placement.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

class Inserter {
 public:
  Inserter(IrGraph& graph, Memories memories) : graph_(graph), memories_(memories) {}

  void run() {
    for (Node* node : all_nodes(graph_.body())) {
      for (std::size_t i = 0; i < node->inputs().size(); ++i) {
        if (must_own(*node, i)) {
          node->set_input(i, copy(node->input(i), *node));
        } else if (!accepts(*node, i) || !reaches(*node, i)) {
          node->set_input(i, dense_copy(node->input(i), *node));
        }
      }
      if (node->op().form == Form::View) {
        layouts_[node->output()] = layout_of_view(*node, layout(node->input())).value();
        if (on_host_.contains(node->input())) on_host_.insert(node->output());
      }
      if (needs_host_memory(*node) && node->output_count() > 0) on_host_.insert(node->output());
    }
    // An alias goes through a temporary, since its value may still lie in the buffer that it, or
    // another alias, is about to overwrite.
    Node& yield = graph_.body().yield();
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (graph_.outputs[i].kind == GraphOutput::Kind::Alias) {
        yield.set_input(i, copy(yield.input(i), yield));
      }
    }
  }

 private:
  /// Whether the node overwrites the operand, or needs it in a particular buffer.
  static bool must_own(const Node& node, std::size_t input) {
    const Form form = node.op().form;
    return form == Form::Yield || form == Form::Loop || form == Form::Gathering ||
           (form == Form::Update && input == 0);
  }

  Layout layout(const Value* value) const {
    const auto found = layouts_.find(value);
    return found == layouts_.end() ? Layout::dense(value->shape()) : found->second;
  }

  bool accepts(const Node& node, std::size_t input) const {
    const Value* value = node.input(input);
    if (!layouts_.contains(value)) return true;
    if (node.op().form == Form::View) return layout_of_view(node, layout(value)).has_value();
    return satisfies(layout(value), value->shape(), strides_needed(node, input));
  }

  bool needs_host_memory(const Node& node) const {
    return memories_ == Memories::HostAndDevice && runs_on_host(node);
  }

  bool reaches(const Node& node, std::size_t input) const {
    const Form form = node.op().form;
    return form == Form::View || form == Form::Copy ||
           on_host_.contains(node.input(input)) == needs_host_memory(node);
  }

  Value* copy(Value* value, Node& user) {
    Value* moved = Builder(graph_, user, user.origins).node("TensorMove", {value}).output();
    moved->name = value->name.empty() ? source_name(value) : model_value_in(*value).name;
    return moved;
  }

  static std::string source_name(const Value* value) {
    const Node* producer = value->producer();
    return producer == nullptr || producer->origins.empty() ? "" : producer->origins[0].name;
  }

  /// Readers that refuse a value's strides or its memory share one copy on each side.
  Value* dense_copy(Value* value, Node& user) {
    Value*& known = (needs_host_memory(user) ? host_copies_ : dense_copies_)[value];
    if (known == nullptr || !known->region()->encloses(*user.parent())) known = copy(value, user);
    return known;
  }

  IrGraph& graph_;
  Memories memories_;
  std::unordered_set<const Value*> on_host_;  // results of the host's steps, and views of them
  std::unordered_map<const Value*, Layout> layouts_;  // of views; all else is dense
  std::unordered_map<const Value*, Value*> dense_copies_;
  std::unordered_map<const Value*, Value*> host_copies_;
};

}  // namespace

void insert_copies(IrGraph& graph, Memories memories) { Inserter(graph, memories).run(); }

}  // namespace tenon
