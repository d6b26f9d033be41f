#include "ir/stored.h"

#include <unordered_set>

#include "ir/editing.h"
#include "tenon/ir/builder.h"

namespace tenon {

Value* add_replaceable(Builder& builder, int64_t number, const Type& type) {
  return builder
      .node("Replaceable", {},
            {{"number", Size(number)}, {"dtype", type.dtype}, {"shape", type.shape}})
      .output();
}

std::optional<std::vector<const Node*>> nodes_behind(const std::vector<const Value*>& roots) {
  std::vector<const Node*> nodes;
  std::unordered_set<const Node*> listed;
  for (std::vector<const Value*> pending(roots.rbegin(), roots.rend()); !pending.empty();) {
    const Node* node = pending.back()->producer();
    if (node == nullptr || !is_pure(*node)) return std::nullopt;
    const std::size_t before = pending.size();
    for (const Value* input : node->inputs()) {
      if (!listed.contains(input->producer())) pending.push_back(input);
    }
    if (pending.size() > before) continue;
    if (listed.insert(node).second) nodes.push_back(node);
    pending.pop_back();
  }
  return nodes;
}

Value* made_again(Builder& builder, const Value* constant) {
  const Node& node = *constant->producer();
  std::vector<Value*> inputs;
  for (const Value* input : node.inputs()) inputs.push_back(made_again(builder, input));
  return builder.node(node.op().name, inputs, node.attributes).output();
}

std::set<int64_t> replaceables_behind(const Value* value) {
  std::set<int64_t> numbers;
  for (const Node* node : nodes_behind({value}).value_or(std::vector<const Node*>())) {
    if (is_replaceable(node->output())) numbers.insert(number_of_replaceable(node->output()));
  }
  return numbers;
}

}  // namespace tenon
