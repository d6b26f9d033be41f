#include "memory/liveness.h"

#include <algorithm>

#include "memory/partition.h"
#include "support/tensor_data.h"
#include "tenon/ir/op.h"

namespace tenon {

Liveness::Liveness(const IrGraph& graph, const MemoryPlan& plan)
    : bytes_(plan.buffers.size()), is_fixed_(plan.buffers.size()) {
  const std::vector<Node*> nodes = all_nodes(graph.body());
  std::vector<const Region*> homes(plan.buffers.size());
  for (const Node* node : nodes) {
    for (const Value* output : node->outputs()) {
      const Region*& home = homes[plan.place(output).buffer];
      while (home != nullptr && !home->encloses(*node->parent())) home = home->surrounding();
      if (home == nullptr) home = node->parent();
    }
  }
  for (std::size_t buffer = 0; buffer < homes.size(); ++buffer) {
    if (homes[buffer] == nullptr || plan.buffers[buffer].kind != Buffer::Kind::Arena) continue;
    bytes_[buffer] =
        ceil_div(plan.buffers[buffer].owner->type.bytes(), buffer_alignment) * buffer_alignment;
    is_fixed_[buffer] = may_be_fixed(plan.buffers[buffer]);
  }

  for (Node* node : nodes) {
    const Form form = node->op().form;
    const bool only_reads = form == Form::ReadSizes || form == Form::Loop || form == Form::Yield;
    if (!plan.is_kernel(*node) && !only_reads) continue;
    if (!only_reads && !is_static_step(*node)) {
      for (const Value* result : node->outputs()) is_fixed_[plan.place(result).buffer] = false;
    }
    for (const Value* value : concatenated(node->inputs(), node->outputs())) {
      const int buffer = plan.place(value).buffer;
      if (plan.buffers[buffer].kind != Buffer::Kind::Arena) continue;
      touched_[ancestor_in(*homes[buffer], node)].push_back(buffer);
    }
  }
  for (auto& [node, buffers] : touched_) {
    std::ranges::sort(buffers);
    buffers.erase(std::ranges::unique(buffers).begin(), buffers.end());
  }
}

const std::vector<int>& Liveness::touched(const Node* node) const {
  const auto found = touched_.find(node);
  return found == touched_.end() ? none_ : found->second;
}

}  // namespace tenon
