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

bool MemoryPlan::lies_in_spare_room(const Value* value) const {
  const Value* owner = buffer(value).owner;
  const auto found = growth.find(owner);
  if (found == growth.end()) return false;
  const Layout& layout = place(value).layout;
  // The axes before the growing one move by multiples of the capacity.
  const Size start = substitute(layout.offset, [&](const Atom& atom) {
    return atom.name == found->second.capacity.str() ? std::optional(Size(0)) : std::nullopt;
  });
  return known_at_most(product(part(owner->shape(), found->second.axis)), start) &&
         std::ranges::all_of(layout.strides,
                             [](const Size& stride) { return known_at_most(0, stride); });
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
