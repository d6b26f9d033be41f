// Which arena buffers each node touches, and which region each buffer belongs to.
#pragma once

#include "memory/plan.h"

namespace tenon {

class Liveness {
 public:
  Liveness(const IrGraph& graph, const MemoryPlan& plan);

  /// The arena buffers of the node's own region that it, or a node inside it, reads or writes.
  const std::vector<int>& touched(const Node* node) const;
  /// Rounded up to the alignment of buffers.
  const Size& bytes(int buffer) const { return bytes_[buffer]; }

  /// Whether the buffer belongs to a static region.
  bool is_fixed(int buffer) const { return is_fixed_[buffer]; }

 private:
  std::unordered_map<const Node*, std::vector<int>> touched_;
  std::vector<Size> bytes_;
  std::vector<bool> is_fixed_;
  std::vector<int> none_;
};

}  // namespace tenon
