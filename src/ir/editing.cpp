#include "ir/editing.h"

#include <algorithm>

#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// How many nodes `is_constant_expression` looks at.
constexpr int max_expression_nodes = 128;

bool is_constant_within(const Value* value, int& budget) {
  const Node* node = value->producer();
  if (node == nullptr || --budget < 0 || !is_pure(*node) || !is_static(*node)) {
    return false;
  }
  return std::ranges::all_of(node->inputs(),
                             [&](const Value* input) { return is_constant_within(input, budget); });
}

}  // namespace

bool is_dead(const Node& node) {
  return node.op().form != Form::Yield && node.binds().empty() &&
         std::ranges::all_of(node.outputs(), [](Value* output) { return output->uses().empty(); });
}

void erase_if_dead(Node& node, const std::function<void(Node&)>& erasing) {
  if (!is_dead(node)) return;
  for (std::vector<Node*> dead{&node}; !dead.empty();) {
    Node* next = dead.back();
    dead.pop_back();
    std::set<Node*> producers;
    for (const Value* input : next->inputs()) producers.insert(input->producer());
    producers.erase(nullptr);
    if (erasing) {
      for (const auto& region : next->regions()) {
        for (Node* inner : all_nodes(*region)) erasing(*inner);
      }
      erasing(*next);
    }
    next->parent()->erase(*next);
    std::ranges::copy_if(producers, std::back_inserter(dead), [](Node* n) { return is_dead(*n); });
  }
}

Value* viewed_source(Value* value) {
  while (value->producer() != nullptr && value->producer()->op().form == Form::View) {
    value = value->producer()->input();
  }
  return value;
}

const Value* viewed_source(const Value* value) {
  const Node* producer = value->producer();
  const bool is_view = producer != nullptr && producer->op().form == Form::View;
  return is_view ? viewed_source(producer->input()) : value;
}

Index index_in(const Value* source, const Value* result, Index index) {
  for (const Value* value = result; value != source; value = value->producer()->input()) {
    index = value->producer()->op().source_index(*value->producer(), index);
  }
  return index;
}

bool is_constant_expression(const Value* value) {
  int budget = max_expression_nodes;
  return is_constant_within(value, budget);
}

bool keeps_order(const Node& view) {
  if (view.op().form != Form::View || !view.op().result_index) return false;
  const Shape& shape = view.output()->shape();
  const Index index = index_over(shape);
  return flatten(view.op().source_index(view, index), view.input()->shape()) ==
         flatten(index, shape);
}

bool is_pinned(const Node& node) {
  return node.op().form == Form::Copy && node.attributes.size("pinned") != 0;
}

bool is_collective(const Node& node) { return node.op().form == Form::Collective; }

std::vector<Node*> collectives_in(const IrGraph& graph) {
  std::vector<Node*> nodes = all_nodes(graph.body());
  std::erase_if(nodes, [](const Node* node) { return !is_collective(*node); });
  return nodes;
}

bool is_pure(const Node& node) {
  return node.regions().empty() && node.binds().empty() && !is_pinned(node) &&
         !node.op().is_random && !is_collective(node);
}

bool is_static(const Node& node) {
  for (const auto& [name, value] : node.attributes.entries()) {
    const auto* size = std::get_if<Size>(&value);
    const auto* sizes = std::get_if<Shape>(&value);
    if ((size != nullptr && !size->is_constant()) || (sizes != nullptr && !constants_in(*sizes))) {
      return false;
    }
  }
  return std::ranges::all_of(
      node.outputs(), [](Value* output) { return constants_in(output->shape()).has_value(); });
}

const Node* anchor_of(const Node& step) {
  if (step.op().form == Form::Family) return &step;
  if (step.op().form != Form::Fused) return nullptr;
  for (const Node* member : step.region().nodes()) {
    if (member->op().form == Form::Family) return member;
  }
  return nullptr;
}

bool is_state(const IrGraph& graph, int input) {
  return std::ranges::any_of(graph.outputs, [&](const GraphOutput& output) {
    return output.kind == GraphOutput::Kind::State && output.input == input;
  });
}

}  // namespace tenon
