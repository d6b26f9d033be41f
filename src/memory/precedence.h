// Which nodes must run before which. Edges join nodes of one region: a nested node is represented
// by the If or Loop that holds it. The graph of edges is kept free of cycles.
#pragma once

#include <unordered_map>

#include "memory/ranking.h"
#include "tenon/ir/graph.h"

namespace tenon {

class Precedence {
 public:
  /// Starts from the data edges, the control edges, and an edge from each node that binds symbols
  /// to the nodes after it. Collectives keep their order too, so that it is the same on every
  /// rank.
  explicit Precedence(const IrGraph& graph);

  std::vector<Node*> predecessors(const Node* node) const;
  /// The region's nodes, in an order that respects every edge.
  std::vector<Node*> order(const Region& region) const;

  /// Makes `first` run before `second`, unless that is impossible. It is already so if they are in
  /// different branches of an If. The edge is tentative until `commit`.
  bool try_order(Node* first, Node* second);
  /// Writes the tentative edges into the graph.
  void commit();
  void roll_back();

 private:
  /// Nodes go by their position in the graph as it was given.
  struct Entry {
    std::vector<int> before;
    std::vector<int> after;
    /// The node's descendants in a spanning forest of the first edges have these labels.
    int label = 0;
    int descendants = 1;
    int seen_by = 0;  // the last search that came here
  };
  struct Search;

  void connect(int first, int second);
  void label_forest();
  /// False may mean "not known".
  bool leads_to(int from, int to) const;
  bool make_room(int first, int second);
  bool advance(Search& search);

  std::vector<Node*> nodes_;
  std::unordered_map<const Node*, int> numbers_;
  std::vector<Entry> entries_;
  Ranking ranking_;  // a topological order
  int searches_ = 0;
  std::vector<std::pair<int, int>> tentative_;
};

/// Whether no run can execute both nodes in one pass through the regions around them.
bool are_exclusive(Node* a, Node* b);

}  // namespace tenon
