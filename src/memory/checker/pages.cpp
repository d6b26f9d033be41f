// A page table is data, so no analysis can see what it holds. Instead, PlaceRows fails each run
// whose table would let one sequence reach the rows of another, and this proves that it cannot be
// bypassed: each step that follows pages does so with what one PlaceRows has checked, for pools of
// that very size, and attention sees only pools into which the same rows have been written.
#include <algorithm>

#include "memory/checker/checker.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

std::size_t position_in(const std::vector<Value*>& values, const Value* value) {
  return std::ranges::find(values, value) - values.begin();
}

/// Through copies, and into the operands of a fused step.
const Value* origin_of(const Value* value) {
  const Node* producer = value->producer();
  if (producer != nullptr)
    return producer->op().form == Form::Copy ? origin_of(producer->input()) : value;
  const Node* step = value->region()->owner();
  if (step == nullptr || step->op().form != Form::Fused) return value;
  return origin_of(step->input(position_in(value->region()->parameters(), value)));
}

/// The node that computes the value, also if it is fused.
const Node* writer_of(const Value* value) {
  const Value* origin = origin_of(value);
  const Node* node = origin->producer();
  if (node == nullptr || node->op().form != Form::Fused) return node;
  return writer_of(node->region().results()[position_in(node->outputs(), origin)]);
}

const Node& guard_of(const Node& node) {
  const Node* guard = writer_of(node.input(1));
  if (guard == nullptr || guard->op().role != Role::PageCheck)
    reject_plan(node, "follows pages that nothing has checked");
  return *guard;
}

void check_write(const Node& write) {
  const Attributes& checked = guard_of(write).attributes;
  const Shape& pool = write.input()->shape();
  if (pool[0] != checked.size("pages") ||
      pool[write.attributes.integer("slot_axis")] != checked.size("slots")) {
    reject_plan(write, "has a pool of another size than was checked");
  }
}

void check_attention(const Node& attention) {
  constexpr std::size_t table = 2;
  const Node& guard = guard_of(attention);
  if (origin_of(attention.input(table)) != origin_of(guard.input(table)) ||
      attention.attributes.size("window") != guard.attributes.size("window")) {
    reject_plan(attention, "sees other pages than were checked");
  }
  for (const Value* pool : std::span(attention.inputs()).subspan(table + 1)) {
    const Node* write = writer_of(pool);
    if (write == nullptr || write->op().role != Role::PageWrite || &guard_of(*write) != &guard)
      reject_plan(attention, "would see rows that an earlier sequence left in a pool");
  }
}

void check_node(const Node& node) {
  if (node.op().role == Role::PageWrite) check_write(node);
  if (node.op().role == Role::PageRead) check_attention(node);
  if (node.op().form != Form::Fused) return;
  for (const Node* member : node.region().nodes()) check_node(*member);
}

}  // namespace

void check_pages(const IrGraph& graph) {
  for (const Node* node : all_nodes(graph.body())) check_node(*node);
}

}  // namespace tenon
