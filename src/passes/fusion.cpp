#include "passes/fusion.h"

#include <algorithm>
#include <unordered_set>

#include "ir/editing.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

/// The value whose buffer `value` shares once needless copies are gone.
Value* storage_source(Value* value) {
  for (value = viewed_source(value); value->producer() != nullptr;) {
    if (value->producer()->op().form != Form::Copy || is_pinned(*value->producer())) break;
    value = viewed_source(value->producer()->input());
  }
  return value;
}

}  // namespace

bool is_fused(const Node& node) {
  const Node* owner = node.parent()->owner();
  return owner != nullptr && owner->op().form == Form::Fused;
}

FusionContext::FusionContext(IrGraph& graph) : graph_(graph) {
  const std::vector<Node*> nodes = all_nodes(graph.body());
  for (const Node* node : nodes) positions_.emplace(node, static_cast<int>(positions_.size()));

  for (const Node* node : nodes) {
    if (node->op().form == Form::Update) note_writer(node->input(), node);
    if (node->op().form != Form::Loop) continue;
    for (Value* initial : node->inputs()) note_writer(initial, node);
  }
  const std::vector<Value*> inputs = graph.body().parameters();
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const Node* writer = storage_source(graph.body().results()[i])->producer();
    if (graph.outputs[i].kind == GraphOutput::Kind::Alias && writer != nullptr) {
      note_writer(inputs[graph.outputs[i].input], writer);
    }
  }
}

void FusionContext::note_writer(Value* value, const Node* writer) {
  const auto [entry, is_new] = first_write_.emplace(storage_source(value), position(*writer));
  entry->second = std::min(entry->second, position(*writer));
}

int FusionContext::deadline(const Node& node) const {
  int latest = INT32_MAX;
  if (first_write_.empty()) return latest;
  for (Value* input : node.inputs()) {
    const auto write = first_write_.find(storage_source(input));
    if (write != first_write_.end()) latest = std::min(latest, write->second);
  }
  return latest;
}

void FusionContext::outline(const std::vector<Node*>& members) {
  Node& last = *members.back();
  Region& outer = *last.parent();
  Node& fused =
      *outer.insert(std::make_unique<Node>(graph_.ops().at("Fused"), std::span<Value*>()), last);
  Region& body = fused.add_region(std::make_unique<Region>());
  positions_[&fused] = position(last);
  last.output()->replace_uses_with(fused.add_output(last.output()->type));
  if (auto write = first_write_.extract(last.output())) {
    first_write_.emplace(fused.output(), write.mapped());
  }

  std::unordered_map<const Value*, Value*> inside;
  for (Node* member : members) {
    for (std::size_t i = 0; i < member->inputs().size(); ++i) {
      Value* input = member->input(i);
      if (input->region() == &body) continue;
      // A scalar goes into the kernel as an immediate.
      if (member->op().form != Form::Family && scalar_in(input)) {
        member->set_input(i, Builder(graph_, body.yield()).constant(*constant_in(input)));
        continue;
      }
      Value*& parameter = inside[input];
      if (parameter == nullptr) {
        parameter = body.add_parameter(input->type);
        fused.set_input(fused.inputs().size(), input);
      }
      member->set_input(i, parameter);
    }
    if (member->op().form != Form::View) fused.add_origins(member->origins);
    body.move(*member, body.yield());
  }
  body.yield().set_input(0, last.output());
}

}  // namespace tenon
