#include "passes/fusion_policy.h"

#include "ir/editing.h"
#include "ir/stored.h"
#include "tenon/ir/builder.h"

namespace tenon {

Node* sole_producer(const Value* value, const Node& anchor) {
  Node* node = value->producer();
  const bool is_sole =
      node != nullptr && node->parent() == anchor.parent() && value->uses().size() == 1;
  return is_sole ? node : nullptr;
}

bool is_decoded_weight(Value* value) {
  return is_constant_expression(value) && !is_stored(viewed_source(value));
}

std::vector<Node*> decoding_nodes(Node& last, const Node& anchor) {
  std::vector<Node*> nodes{&last};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Value* input : nodes[i]->inputs()) {
      Node* node = sole_producer(input, anchor);
      if (node != nullptr &&
          (node->op().is_unpacking || node->op().is_elementwise || node->op().form == Form::View)) {
        nodes.push_back(node);
      }
    }
  }
  return nodes;
}

}  // namespace tenon
