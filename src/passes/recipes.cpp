#include "passes/recipes.h"

#include "ir/editing.h"
#include "ir/stored.h"

namespace tenon {
namespace {

/// The copies of `roots`. `copy_leaf` gives that of a Replaceable, and `copy_node` any other.
template <class CopyLeaf, class CopyNode>
std::vector<Value*> copy_behind(const std::vector<const Value*>& roots, CopyLeaf copy_leaf,
                                CopyNode copy_node) {
  std::unordered_map<const Value*, Value*> copies;
  const auto copies_of = [&](const auto& values) {
    std::vector<Value*> found;
    found.reserve(values.size());
    for (const Value* value : values) found.push_back(copies.at(value));
    return found;
  };
  const std::vector<const Node*> nodes = nodes_behind(roots).value();
  for (const Node* node : nodes) {
    const std::vector<Value*> made = is_replaceable(node->output())
                                         ? std::vector{copy_leaf(node->output())}
                                         : copy_node(*node, copies_of(node->inputs()));
    for (std::size_t i = 0; i < made.size(); ++i) copies[node->output(i)] = made[i];
  }
  return copies_of(roots);
}

const Node& add_like(IrGraph& graph, const Node& node, const std::vector<Value*>& inputs) {
  return Builder(graph, graph.body().yield(), node.origins)
      .node(node.op().name, inputs, node.attributes);
}

}  // namespace

int64_t Recipes::add_source(const std::string& name, const Type& type) {
  Builder builder(graph_);
  Value* source = add_replaceable(builder, std::ssize(by_number_), type);
  source->name = name;
  return number_for(source);
}

Value* Recipes::stand_in(Builder& builder, int64_t number) const {
  return add_replaceable(builder, number, by_number_[number]->type);
}

void Recipes::hoist(IrGraph& graph, Value* value) {
  Value* recipe = copy_behind(
      {value}, [&](const Value* leaf) { return by_number_[number_of_replaceable(leaf)]; },
      [&](const Node& node, const auto& inputs) { return find_or_add(node, inputs).outputs(); })[0];
  Node& producer = *value->producer();
  Builder builder(graph, producer);
  value->replace_uses_with(stand_in(builder, number_for(recipe)));
  erase_if_dead(producer);
}

std::set<int64_t> Recipes::sources_of(int64_t number) const {
  return replaceables_behind(by_number_[number]);
}

IrGraph Recipes::graph_for(const Ints& numbers) const {
  IrGraph graph(graph_.ops());
  std::vector<const Value*> roots;
  for (const int64_t number : numbers) roots.push_back(by_number_[number]);
  const std::vector<Value*> results = copy_behind(
      roots, [&](const Value* source) { return graph.add_input(source->name, source->type); },
      [&](const Node& node, const auto& inputs) {
        return add_like(graph, node, inputs).outputs();
      });
  for (Value* result : results) graph.add_output(std::to_string(graph.outputs.size()), result);
  return graph;
}

int64_t Recipes::number_for(Value* recipe) {
  const auto [entry, is_new] = numbers_.emplace(recipe, std::ssize(by_number_));
  if (is_new) by_number_.push_back(recipe);
  return entry->second;
}

const Node& Recipes::find_or_add(const Node& node, const std::vector<Value*>& inputs) {
  std::size_t hash = node.attributes.hash();
  for (const Value* input : inputs) hash = hash_combine(hash, std::hash<const Value*>{}(input));
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    const Node& known = *entry->second;
    if (known.is(node.op().name) && known.inputs() == inputs && known.attributes == node.attributes)
      return known;
  }
  return *by_hash_.emplace(hash, &add_like(graph_, node, inputs))->second;
}

}  // namespace tenon
