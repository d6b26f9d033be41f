// The other checks take a collective for a step that is over at once. That is sound if nothing
// disturbs its buffers until it is waited for.
#include <algorithm>

#include "memory/checker/checker.h"
#include "memory/partition.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

void check_undisturbed(const Node& collective, std::span<Node* const> later,
                       const MemoryPlan& plan) {
  const int operand = plan.place(collective.input()).buffer;
  const int result = plan.place(collective.output()).buffer;
  for (const Node* node : later) {
    if (node == plan.waits.at(&collective)) return;
    if (node->op().is_control_flow()) break;
    if (!plan.is_kernel(*node) && node->op().form != Form::ReadSizes) continue;
    const auto uses = [&](const std::vector<Value*>& values, int buffer) {
      return std::ranges::any_of(
          values, [&](const Value* value) { return plan.place(value).buffer == buffer; });
    };
    if (uses(node->inputs(), result) || uses(node->outputs(), result) ||
        uses(node->outputs(), operand)) {
      reject_plan(*node, "disturbs " + collective.label() + ", which is under way");
    }
  }
  reject_plan(collective, "is not waited for in time");
}

void check_addresses(const Node& collective, const std::set<int>& fixed, const MemoryPlan& plan) {
  for (const Value* value : {collective.input(), collective.output()}) {
    const Place& place = plan.place(value);
    const bool stays =
        fixed.contains(place.buffer) || plan.buffer(value).kind == Buffer::Kind::Constant;
    if (!stays || !place.layout.offset.is_constant())
      reject_plan(collective, "is bound to an address that moves");
  }
}

}  // namespace

void check_collectives(const IrGraph& graph, const MemoryPlan& plan) {
  std::set<int> fixed;
  std::vector<const Block*> blocks;
  for (const Region* region : all_regions(graph.body())) {
    for (const Block& block : plan.blocks.at(region)) {
      blocks.push_back(&block);
      for (const Allocation& allocation : block.fixed) fixed.insert(allocation.buffer);
    }
  }
  for (const Block* block : blocks) {
    for (std::size_t i = 0; i < block->nodes.size(); ++i) {
      const Node& node = *block->nodes[i];
      if (node.op().form != Form::Collective) continue;
      check_undisturbed(node, std::span(block->nodes).subspan(i + 1), plan);
      if (is_persistent(binding_of(node))) check_addresses(node, fixed, plan);
    }
  }
}

}  // namespace tenon
