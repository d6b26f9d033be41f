#include "memory/partition.h"

#include <algorithm>

#include "ir/editing.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

bool has_constant_shape(const Value* value) {
  return std::ranges::all_of(value->shape(), &Size::is_constant);
}

bool is_persistent_collective(const Node* node) {
  return node != nullptr && is_collective(*node) && is_persistent(binding_of(*node));
}

void stage(IrGraph& graph, Node& collective) {
  Builder builder(graph, collective, collective.origins);
  Value* operand = builder.node("TensorMove", {collective.input()}).output();
  operand->name = collective.input()->name;
  collective.set_input(0, operand);

  Node& leaving = builder.node("TensorMove", {collective.output()});
  collective.parent()->move(collective, leaving);
  collective.output()->replace_uses_with(leaving.output());
  leaving.set_input(0, collective.output());
  leaving.output()->name = collective.output()->name;
}

}  // namespace

bool is_static_step(const Node& node) {
  return std::ranges::all_of(node.inputs(), has_constant_shape) &&
         std::ranges::all_of(node.outputs(), has_constant_shape);
}

bool may_be_fixed(const Buffer& buffer) {
  return buffer.kind == Buffer::Kind::Constant ||
         (buffer.kind == Buffer::Kind::Arena && has_constant_shape(buffer.owner));
}

void bind_collectives(IrGraph& graph, bool refresh_addresses, Memories memories) {
  const std::vector<Node*> nodes = all_nodes(graph.body());
  const bool is_static_graph =
      std::ranges::all_of(nodes, [](const Node* node) { return is_static_step(*node); });
  for (Node* node : nodes) {
    if (!is_collective(*node)) continue;
    Binding binding = is_static_step(*node) ? Binding::StaticRegion : Binding::DynamicRegion;
    if (is_static_graph)
      binding = refresh_addresses ? Binding::RefreshedGraph : Binding::StaticGraph;
    if (memories == Memories::HostAndDevice) binding = Binding::BesideDevice;
    node->attributes.set("binding", Size(static_cast<int64_t>(binding)));
    if (is_persistent(binding)) stage(graph, *node);
  }
}

Binding binding_of(const Node& collective) {
  return static_cast<Binding>(collective.attributes.integer("binding"));
}

std::string explain_binding(const Node& collective) {
  const std::string label = collective.label();
  switch (binding_of(collective)) {
    case Binding::StaticRegion:
      return label +
             " is in a static region of a dynamic graph, so it is a persistent request on fixed "
             "memory";
    case Binding::StaticGraph:
      return label + " is in a static graph, so it is a persistent request on arena memory";
    case Binding::RefreshedGraph:
      return label +
             " is in a static graph with refresh_addresses, so it is bound anew on each run";
    case Binding::BesideDevice:
      return label + " exchanges the host's copy of a value, so it is a plain non-blocking call";
    case Binding::DynamicRegion: break;
  }
  return label + " is in a dynamic region, so it is a plain non-blocking call";
}

std::optional<Staging> staging_by(const Node& node) {
  if (node.op().form != Form::Copy) return std::nullopt;
  const std::vector<Use>& uses = node.output()->uses();
  if (uses.size() == 1 && is_persistent_collective(uses[0].user))
    return Staging{uses[0].user, node.input()};
  const Node* producer = node.input()->producer();
  if (is_persistent_collective(producer)) return Staging{producer, node.output()};
  return std::nullopt;
}

}  // namespace tenon
