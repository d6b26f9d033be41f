#include "memory/placement.h"

#include <utility>

#include "support/error.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// Besides kernels, that is whatever the runtime swaps, grows or hands to the caller.
bool needs_device_memory(const Node& node, const MemoryPlan& plan) {
  const Node* owner = node.parent()->owner();
  switch (node.op().form) {
    case Form::Copy: return false;
    case Form::Loop: return true;
    case Form::Yield: return owner == nullptr || owner->op().form == Form::Loop;
    default: return plan.is_kernel(node);
  }
}

}  // namespace

bool runs_on_host(const Node& node) {
  const Form form = node.op().form;
  return form == Form::Host || form == Form::ReadSizes || form == Form::Collective;
}

Placement::Placement(const IrGraph& graph, const MemoryPlan& plan)
    : graph_(graph), plan_(plan), users_(plan.buffers.size()) {
  for (const Node* node : all_nodes(graph.body())) {
    for (const Value* value : concatenated(node->inputs(), node->outputs())) {
      const int buffer = plan.place(value).buffer;
      if (runs_on_host(*node)) {
        add_host_user(buffer, node);
      } else if (needs_device_memory(*node, plan) && users_[buffer].device == nullptr) {
        users_[buffer].device = node;
      }
    }
  }
}

// Only host kernels may read a constant where it lies, so any other step is the one to remember.
void Placement::add_host_user(int buffer, const Node* step) {
  const Node*& known = users_[buffer].host;
  if (step != nullptr && (known == nullptr || step->op().form != Form::Host)) known = step;
}

std::optional<std::string> Placement::keeps_from_host(int buffer, const Node& host_step) const {
  const Buffer::Kind kind = plan_.buffers[buffer].kind;
  if (kind == Buffer::Kind::Constant) {
    if (host_step.op().form == Form::Host) return std::nullopt;
    return "the constant lies in the device's memory";
  }
  if (kind == Buffer::Kind::Input || kind == Buffer::Kind::State) {
    return fmt::format("the {} {} lies in the device's memory",
                       kind == Buffer::Kind::Input ? "input" : "state",
                       quote(graph_.inputs[plan_.buffers[buffer].port].name));
  }
  const Node* user = users_[buffer].device;
  if (user == nullptr) return std::nullopt;
  if (user == &graph_.body().yield()) return "results are left in the device's memory";
  const Node* step = user->op().form == Form::Yield ? user->parent()->owner() : user;
  return step->label() + " works in the device's memory";
}

std::optional<std::string> Placement::separates(int a, int b) const {
  if (!is_on_host(a)) std::swap(a, b);
  if (!is_on_host(a)) return std::nullopt;
  const Node& host_step = *users_[a].host;
  const std::optional<std::string> cause = keeps_from_host(b, host_step);
  if (!cause) return std::nullopt;
  return fmt::format("{} runs on the host, and {}", host_step.label(), *cause);
}

void Placement::join(int a, int b) {
  add_host_user(a, users_[b].host);
  if (users_[a].device == nullptr) users_[a].device = users_[b].device;
  users_[b] = users_[a];
}

bool Placement::is_on_host(int buffer) const {
  return users_[buffer].host != nullptr && plan_.buffers[buffer].kind != Buffer::Kind::Constant;
}

}  // namespace tenon
