#include "ir/editing.h"
#include "passes/passes.h"

namespace tenon {
namespace {

// Backwards, so that a node is judged after all its users.
void sweep(Region& region) {
  const std::vector<Node*> nodes = region.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (is_dead(**node)) {
      region.erase(**node);
      continue;
    }
    for (const auto& inner : (*node)->regions()) sweep(*inner);
  }
}

}  // namespace

void remove_dead_code(IrGraph& graph) { sweep(graph.body()); }

}  // namespace tenon
