#include "passes/passes.h"
#include "support/error.h"
#include "tenon/ir/builder.h"

namespace tenon {

void decompose(IrGraph& graph, const Target& target) {
  for (std::vector<Node*> pending = all_nodes(graph.body()); !pending.empty();) {
    Node* node = pending.back();
    pending.pop_back();
    if (!node->op().decompose || target.takes_whole(*node)) continue;

    Builder builder(graph, *node, node->origins);
    const std::vector<Value*> parts =
        in_context(node->label(), [&] { return node->op().decompose(builder, *node); });
    for (std::size_t i = 0; i < node->output_count(); ++i) {
      if (node->output(i)->uses().empty()) continue;  // a decomposition need not compute it
      ensure(parts.at(i)->type == node->output(i)->type, "a decomposition changed a type");
      node->output(i)->replace_uses_with(parts[i]);
    }
    node->parent()->erase(*node);
    pending = concatenated(std::move(pending), builder.created());
  }
  remove_dead_code(graph);
}

}  // namespace tenon
