#include "memory/layouts.h"
#include "memory/plan.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

class Inserter {
 public:
  explicit Inserter(Graph& graph) : graph_(graph) {}

  void run() {
    for (Node* node : all_nodes(graph_.body())) {
      for (std::size_t i = 0; i < node->inputs().size(); ++i) {
        if (must_own(*node, i)) {
          node->set_input(i, copy(node->input(i), *node));
        } else if (!accepts(*node, i)) {
          node->set_input(i, dense_copy(node->input(i), *node));
        }
      }
      if (node->op().form == Form::View) {
        layouts_[node->output()] = layout_of_view(*node, layout(node->input())).value();
      }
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

  Value* copy(Value* value, Node& user) {
    Value* moved = Builder(graph_, user, user.origins).node("TensorMove", {value}).output();
    moved->name = value->name.empty() ? source_name(value) : value->name;
    return moved;
  }

  static std::string source_name(const Value* value) {
    const Node* producer = value->producer();
    return producer == nullptr || producer->origins.empty() ? "" : producer->origins[0].name;
  }

  /// Readers that refuse a value's strides share one copy.
  Value* dense_copy(Value* value, Node& user) {
    Value*& known = dense_copies_[value];
    if (known == nullptr || !known->region()->encloses(*user.parent())) known = copy(value, user);
    return known;
  }

  Graph& graph_;
  std::unordered_map<const Value*, Layout> layouts_;  // of views; all else is dense
  std::unordered_map<const Value*, Value*> dense_copies_;
};

}  // namespace

void insert_copies(Graph& graph) { Inserter(graph).run(); }

}  // namespace tenon
