// Which nodes of a graph can run on packed rows, and who reads the padded form of their results.
//
// The grid is followed forwards from where it enters, through every node that keeps the positions
// apart. Attention within a text counts as such a node, since a run can tell from its masks which
// positions it mixes. Any other reader must be one that reads only some positions, and tells which
// before the packed work starts: a slice, a lookup, a product with a mask, or attention from
// outside.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "passes/padding/grid.h"

namespace tenon {

class PaddingAnalysis {
 public:
  /// With `mask`, the outputs need only the positions that it shows.
  PaddingAnalysis(const IrGraph& graph, const PaddedGrid& grid, const Value* mask);

  /// A node that mixes the positions in some other way. With one, nothing can be packed.
  const Node* obstacle() const { return obstacle_; }
  /// In their order.
  const std::vector<Node*>& packed_nodes() const { return packed_; }
  /// The uses that read some positions of the padded form of a packed value.
  const std::vector<Use>& partial_reads() const { return partial_reads_; }
  /// Null if the value does not have the grid.
  const GridPlace* placement(const Value* value) const;
  /// Where the grid of a packed node lies in an operand, once that is spread over it. Nothing for
  /// an operand that all positions share.
  std::optional<GridPlace> placement_in_operand(const Node& node, const GridPlace& result,
                                                std::size_t operand) const;

 private:
  void locate(Node& node);
  std::optional<GridPlace> follow(const Node& node) const;
  bool is_source(const Node& node) const;
  bool is_within_texts(const Node& attention) const;
  bool looks_at_padding(const Node& attention) const;
  bool reads_in_part(const Use& use) const;
  void find_readers(Node& node);

  const IrGraph& graph_;
  PaddedGrid grid_;
  const Value* mask_;
  std::unordered_map<const Value*, GridPlace> placements_;
  std::unordered_set<const Value*> from_mask_;
  /// What is computed from a product of the grid, and what cannot be computed before those.
  std::unordered_set<const Value*> after_product_, late_;
  bool is_order_fixed_ = false;
  /// From a value that is needed at every position to the node that needs it so.
  std::unordered_map<const Value*, const Node*> needed_whole_;
  const Node* obstacle_ = nullptr;
  std::vector<Node*> packed_;
  std::vector<Use> partial_reads_;
};

bool is_product_with_weights(const Node& node);

}  // namespace tenon
