#include <algorithm>
#include <unordered_set>

#include "ir/editing.h"
#include "passes/passes.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

struct HashNode {
  std::size_t operator()(const Node* node) const {
    std::size_t inputs = 0;
    for (const Value* input : node->inputs()) {
      inputs += hash_combine(0, std::hash<const Value*>{}(input));  // the same in any order
    }
    return hash_combine(hash_combine(std::hash<const Op*>{}(&node->op()), inputs),
                        node->attributes.hash());
  }
};

struct SameNode {
  bool operator()(const Node* a, const Node* b) const {
    if (&a->op() != &b->op() || a->attributes != b->attributes) return false;
    if (a->inputs() == b->inputs()) return true;
    return a->op().is_commutative && std::ranges::is_permutation(a->inputs(), b->inputs()) &&
           a->output()->type == b->output()->type;
  }
};

using Available = std::unordered_set<Node*, HashNode, SameNode>;

void merge(Region& region, Available& available) {
  std::vector<Node*> added;
  for (Node* node : region.nodes()) {
    if (node->op().is_control_flow()) {
      for (const auto& inner : node->regions()) merge(*inner, available);
    }
    if (node->output_count() == 0 || !is_pure(*node)) continue;
    const auto [first, is_new] = available.insert(node);
    if (is_new) {
      added.push_back(node);
      continue;
    }
    for (std::size_t i = 0; i < node->output_count(); ++i) {
      node->output(i)->replace_uses_with((*first)->output(i));
    }
    region.erase(*node);
  }
  if (region.owner() == nullptr) return;
  for (Node* node : added) available.erase(node);
}

}  // namespace

void merge_common_subexpressions(IrGraph& graph) {
  Available available;
  merge(graph.body(), available);
}

}  // namespace tenon
