// Which nodes must run before which. Edges join nodes of one region: a nested node is represented
// by the If or Loop that holds it. The graph of edges is kept free of cycles.
#pragma once

#include <unordered_map>

#include "tenon/ir/graph.h"

namespace tenon {

class Precedence {
 public:
  /// Starts from the data edges, the control edges, and an edge from each node that binds symbols
  /// to the nodes after it.
  explicit Precedence(const Graph& graph);

  const std::vector<Node*>& predecessors(const Node* node) const { return entry(node).before; }
  const std::vector<Node*>& successors(const Node* node) const { return entry(node).after; }
  /// The region's nodes, in an order that respects every edge.
  std::vector<Node*> order(const Region& region) const;

  /// Makes `first` run before `second`, unless that is impossible. It is already so if they are in
  /// different branches of an If. The edge is tentative until `commit`.
  bool try_order(Node* first, Node* second);
  /// Writes the tentative edges into the graph.
  void commit();
  void roll_back();

 private:
  struct Entry {
    int rank = 0;  // a topological order
    std::vector<Node*> before;
    std::vector<Node*> after;
  };

  const Entry& entry(const Node* node) const { return entries_.at(node); }
  void connect(Node* first, Node* second);
  bool make_room(Node* first, Node* second);
  std::vector<Node*> reach(Node* start, std::vector<Node*> Entry::* edges, int low, int high) const;

  std::unordered_map<const Node*, Entry> entries_;
  std::vector<std::pair<Node*, Node*>> tentative_;
};

/// Whether no run can execute both nodes in one pass through the regions around them.
bool are_exclusive(Node* a, Node* b);

}  // namespace tenon
