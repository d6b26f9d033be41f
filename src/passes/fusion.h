// What epilogue fusion and loop fusion share: the order of nodes, how far a read may be put off,
// and the making of a Fused node.
#pragma once

#include <unordered_map>

#include "tenon/ir/graph.h"

namespace tenon {

/// Whether the node lies inside a Fused one.
bool is_fused(const Node& node);

class FusionContext {
 public:
  explicit FusionContext(IrGraph& graph);

  int position(const Node& node) const { return positions_.at(&node); }

  /// A fused node runs where its last member stood. This is the last position at which `node` still
  /// runs before whatever overwrites its inputs. Fusing it any later could tie a reader of an old
  /// value to a user of the new one, and so force a copy.
  int deadline(const Node& node) const;

  /// Replaces `members`, which are in order, with one Fused node. Only the last may have users
  /// outside.
  void outline(const std::vector<Node*>& members);

 private:
  void note_writer(Value* value, const Node* writer);

  IrGraph& graph_;
  std::unordered_map<const Node*, int> positions_;
  std::unordered_map<const Value*, int> first_write_;
};

}  // namespace tenon
