#include "memory/precedence.h"

#include <algorithm>
#include <unordered_set>

#include "memory/plan.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// The nodes that stand for `a` and `b` in the innermost region that holds both.
std::pair<Node*, Node*> side_by_side(Node* a, Node* b) {
  while (ancestor_in(*a->parent(), b) == nullptr) a = a->parent()->owner();
  return {a, ancestor_in(*a->parent(), b)};
}

}  // namespace

bool are_exclusive(Node* a, Node* b) {
  const auto [first, second] = side_by_side(a, b);
  return first == second && first != a && first != b;
}

Precedence::Precedence(const Graph& graph) {
  const std::vector<Node*> nodes = all_nodes(graph.body());
  entries_.reserve(nodes.size());
  for (const Node* node : nodes) entries_[node].rank = static_cast<int>(entries_.size());

  std::unordered_map<const Region*, Node*> last_binder;
  for (Node* node : nodes) {
    for (const Value* input : node->inputs()) {
      if (input->producer() != nullptr)
        connect(input->producer(), ancestor_in(*input->region(), node));
    }
    for (Node* earlier : node->after) connect(earlier, node);
    Node*& binder = last_binder[node->parent()];
    if (binder != nullptr) connect(binder, node);
    if (ends_block(*node)) binder = node;
  }
}

void Precedence::connect(Node* first, Node* second) {
  entries_.at(first).after.push_back(second);
  entries_.at(second).before.push_back(first);
}

std::vector<Node*> Precedence::order(const Region& region) const {
  std::vector<Node*> nodes = region.nodes();
  std::sort(nodes.begin(), nodes.end() - 1,
            [&](const Node* a, const Node* b) { return entry(a).rank < entry(b).rank; });
  return nodes;
}

bool Precedence::try_order(Node* first, Node* second) {
  if (are_exclusive(first, second)) return true;
  std::tie(first, second) = side_by_side(first, second);
  if (first == second || first->op().form == Form::Yield) return false;
  if (entry(first).rank > entry(second).rank && !make_room(first, second)) return false;
  connect(first, second);
  tentative_.emplace_back(first, second);
  return true;
}

std::vector<Node*> Precedence::reach(Node* start, std::vector<Node*> Entry::* edges, int low,
                                     int high) const {
  std::vector<Node*> found{start};
  std::unordered_set<const Node*> seen{start};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (Node* next : entry(found[i]).*edges) {
      const int rank = entry(next).rank;
      if (low <= rank && rank <= high && seen.insert(next).second) found.push_back(next);
    }
  }
  std::ranges::sort(found, {}, [&](const Node* node) { return entry(node).rank; });
  return found;
}

// Pearce and Kelly's method. Only nodes ranked between the two can be out of order: those that lead
// to `first` trade ranks with those that follow from `second`.
bool Precedence::make_room(Node* first, Node* second) {
  const int low = entry(second).rank;
  const int high = entry(first).rank;
  const std::vector<Node*> following = reach(second, &Entry::after, low, high);
  if (following.back() == first) return false;

  const std::vector<Node*> moved = concatenated(reach(first, &Entry::before, low, high), following);
  std::vector<int> ranks;
  ranks.reserve(moved.size());
  for (const Node* node : moved) ranks.push_back(entry(node).rank);
  std::ranges::sort(ranks);
  for (std::size_t i = 0; i < moved.size(); ++i) entries_.at(moved[i]).rank = ranks[i];
  return true;
}

void Precedence::commit() {
  for (const auto& [first, second] : tentative_) {
    if (second->after.empty() || second->after.back() != first) second->after.push_back(first);
  }
  tentative_.clear();
}

// The ranks stay: an order that respected more edges respects fewer.
void Precedence::roll_back() {
  for (; !tentative_.empty(); tentative_.pop_back()) {
    entries_.at(tentative_.back().first).after.pop_back();
    entries_.at(tentative_.back().second).before.pop_back();
  }
}

}  // namespace tenon
