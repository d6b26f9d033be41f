#include "memory/plan.h"

#include <algorithm>

#include "tenon/ir/op.h"

namespace tenon {

bool MemoryPlan::is_kernel(const Node& node) const {
  const Form form = node.op().form;
  return form == Form::Element || form == Form::Update || form == Form::Family ||
         form == Form::Host || form == Form::Collective || form == Form::Fused ||
         (form == Form::Copy && copies.contains(&node));
}

bool ends_block(const Node& node) {
  if (node.binds().empty()) return false;
  if (node.op().form != Form::Loop) return true;
  std::set<std::string> used;
  for (const Value* output : node.outputs()) {
    for (const Size& size : output->shape()) collect_symbols(size, used);
  }
  return std::ranges::any_of(node.binds(),
                             [&](const Size& size) { return used.contains(size.str()); });
}

}  // namespace tenon
