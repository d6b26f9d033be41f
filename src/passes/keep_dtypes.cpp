// The `keep_dtype` option. No rule looks through the roundings that it adds, and a fused kernel
// rounds there.
#include "ops/rounding.h"
#include "passes/passes.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Whether the node may work on, or give, 16-bit values that are held in f32.
bool computes(const Node& node) {
  const Form form = node.op().form;
  return form == Form::Element || form == Form::Family || form == Form::Decomposed;
}

/// A cast to f32 counts as well, since `relax_casts` could drop it.
bool may_lose_its_rounding(const Value& value) {
  const Node* producer = value.producer();
  if (producer == nullptr || producer->op().form == Form::Constant) return false;
  return half_floats.contains(value.dtype()) ||
         (value.dtype() == DType::F32 && producer->op().role == Role::Cast);
}

}  // namespace

void keep_dtypes(IrGraph& graph, const std::vector<std::string>& names) {
  if (names.empty()) return;
  const std::set<std::string> wanted(names.begin(), names.end());
  std::set<std::string> unmatched = wanted;
  std::set<const Node*> kept;
  const std::vector<Node*> nodes = all_nodes(graph.body());
  for (const Node* node : nodes) {
    for (const Origin& origin : node->origins) {
      if (!wanted.contains(origin.name) && !wanted.contains(origin.op_type)) continue;
      unmatched.erase(origin.name);
      unmatched.erase(origin.op_type);
      if (computes(*node)) kept.insert(node);
    }
  }
  if (!unmatched.empty()) {
    fail("keep_dtype: no node that computes an output has the name or type {}",
         quote(*unmatched.begin()));
  }

  for (Node* user : nodes) {
    for (std::size_t i = 0; i < user->inputs().size(); ++i) {
      Value* value = user->input(i);
      const Node* owner = kept.contains(value->producer()) ? value->producer() : user;
      if (!kept.contains(owner) || !may_lose_its_rounding(*value)) continue;
      Builder builder(graph, *user, owner->origins);
      user->set_input(i, round_to_type({builder, value}));
    }
  }
}

}  // namespace tenon
