// A value lies in one place, so joins that start alike would each copy those operands. A join that
// starts with the earlier one's result instead holds it, and they share a buffer.
#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "passes/passes.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

struct Join {
  Node* node;
  std::vector<Value*> parts;  // as the model gave them

  bool is_prefix_of(const Node& later) const {
    return &node->op() == &later.op() && node->attributes == later.attributes &&
           parts.size() < later.inputs().size() &&
           std::ranges::equal(parts, later.inputs() | std::views::take(parts.size()));
  }
};

void share_in(Region& region) {
  std::unordered_map<const Value*, std::vector<Join>> by_first_part;
  for (Node* node : region.nodes()) {
    if (node->op().is_control_flow()) {
      for (const auto& inner : node->regions()) share_in(*inner);
    }
    if (node->op().form != Form::Gathering) continue;
    Join join{node, node->inputs()};
    std::vector<Join>& earlier = by_first_part[node->input()];
    const auto latest = std::find_if(earlier.rbegin(), earlier.rend(),
                                     [&](const Join& other) { return other.is_prefix_of(*node); });
    if (latest != earlier.rend()) {
      std::vector<Value*> parts(join.parts.begin() + std::ssize(latest->parts) - 1,
                                join.parts.end());
      parts.front() = latest->node->output();
      node->set_inputs(parts);
    }
    earlier.push_back(std::move(join));
  }
}

}  // namespace

void share_prefixes(IrGraph& graph) { share_in(graph.body()); }

}  // namespace tenon
