// What a back end's tuned kernels can take in, beyond an epilogue, and where that pays.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

class FusionPolicy {
 public:
  virtual ~FusionPolicy() = default;

  /// For each operand that the kernel of `anchor` had better compute than load, the nodes behind
  /// it. Nothing else may read them. The pass takes all nodes of a list, or none.
  virtual std::vector<std::vector<Node*>> sources(const Node& anchor) const = 0;
  /// Whether the kernel of `anchor`, or a loop nest if that is null, can store more than one
  /// result.
  virtual bool stores_several_results(const Node* /*anchor*/) const { return false; }
  /// Whether one kernel had better compute both, for an epilogue that reads the two.
  virtual bool pairs(const Node& /*anchor*/, const Node& /*other*/) const { return false; }
};

/// The producer of `value`, if it stands beside `anchor` and has no other user.
Node* sole_producer(const Value* value, const Node& anchor);
/// Whether it is computed from constants that folding has left small, as quantised weights are.
bool is_decoded_weight(Value* value);
/// `last`, and the nodes that work element by element for it alone.
std::vector<Node*> decoding_nodes(Node& last, const Node& anchor);

}  // namespace tenon
