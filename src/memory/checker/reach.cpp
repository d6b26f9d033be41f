#include "memory/checker/checker.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

void check_operand(const Node& node, Buffer::Kind kind, Memories memories) {
  static const std::set host_forms{Form::Host, Form::ReadSizes, Form::Collective};
  const Form form = node.op().form;
  if (memories == Memories::HostAndDevice && host_forms.contains(form)) {
    if (kind == Buffer::Kind::Host || (kind == Buffer::Kind::Constant && form == Form::Host))
      return;
    reject_plan(node, "runs on the host, and uses the device's memory");
  }
  if (kind == Buffer::Kind::Host && (memories == Memories::One || form != Form::Copy))
    reject_plan(node, "is not a transfer, and uses the host's memory");
}

}  // namespace

void check_reach(const IrGraph& graph, const MemoryPlan& plan) {
  for (const Node* node : all_nodes(graph.body())) {
    const Form form = node->op().form;
    if (!plan.is_kernel(*node) && form != Form::ReadSizes && form != Form::Loop) continue;
    for (const Value* value : concatenated(node->inputs(), node->outputs()))
      check_operand(*node, plan.buffer(value).kind, plan.memories);
  }
}

}  // namespace tenon
