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
};

}  // namespace tenon
