#include "memory/overlap.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ir/editing.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

using Nodes = std::vector<Node*>;

/// Takes out of `nodes` those that `collective` does not need.
Nodes take_unneeded(Nodes& nodes, const Node* collective, const Precedence& precedence) {
  std::unordered_set<const Node*> needed;
  const auto need_predecessors = [&](const Node* node) {
    for (const Node* earlier : precedence.predecessors(node)) needed.insert(earlier);
  };
  need_predecessors(collective);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (needed.contains(*node)) need_predecessors(*node);
  }
  const auto rest =
      std::ranges::stable_partition(nodes, [&](const Node* node) { return needed.contains(node); });
  Nodes unneeded(rest.begin(), rest.end());
  nodes.erase(rest.begin(), rest.end());
  return unneeded;
}

void put_dependents_last(Nodes& nodes, const Node* collective, const Precedence& precedence) {
  std::unordered_set<const Node*> dependents{collective};
  const auto is_dependent = [&](const Node* node) { return dependents.contains(node); };
  for (const Node* node : nodes) {
    if (std::ranges::any_of(precedence.predecessors(node), is_dependent)) dependents.insert(node);
  }
  std::ranges::stable_partition(nodes, std::not_fn(is_dependent));
}

bool must_wait(const Node& node, const Node& collective, const MemoryPlan& plan) {
  if (node.op().is_control_flow() || node.op().form == Form::Yield || ends_block(node)) return true;
  if (!plan.is_kernel(node)) return false;
  const auto shares = [&](const std::vector<Value*>& values, const Value* other) {
    return std::ranges::any_of(values, [&](const Value* value) {
      return plan.place(value).buffer == plan.place(other).buffer;
    });
  };
  return shares(node.outputs(), collective.output()) ||
         shares(node.outputs(), collective.input()) || shares(node.inputs(), collective.output());
}

}  // namespace

Nodes overlap_collectives(const Nodes& order, const Precedence& precedence) {
  Nodes result;
  Nodes postponed;
  Nodes recent;
  const Node* last_started = nullptr;
  const auto flush = [&] {
    Nodes between = concatenated(std::move(postponed), std::exchange(recent, {}));
    if (last_started != nullptr) put_dependents_last(between, last_started, precedence);
    result = concatenated(std::move(result), between);
  };
  for (Node* node : order) {
    if (!is_collective(*node)) {
      recent.push_back(node);
      continue;
    }
    Nodes unneeded = take_unneeded(recent, node, precedence);
    flush();
    result.push_back(node);
    last_started = node;
    postponed = std::move(unneeded);
  }
  flush();
  return result;
}

void place_waits(const Region& region, MemoryPlan& plan) {
  const Nodes nodes = region.nodes();
  for (auto start = nodes.begin(); start != nodes.end(); ++start) {
    if (!is_collective(**start)) continue;
    plan.waits[*start] = *std::find_if(std::next(start), nodes.end(), [&](const Node* node) {
      return must_wait(*node, **start, plan);
    });
  }
}

}  // namespace tenon
