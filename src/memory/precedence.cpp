#include "memory/precedence.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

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

Precedence::Precedence(const IrGraph& graph)
    : nodes_(all_nodes(graph.body())),
      entries_(nodes_.size()),
      ranking_(static_cast<int>(nodes_.size())) {
  numbers_.reserve(nodes_.size());
  for (const Node* node : nodes_) numbers_.emplace(node, numbers_.size());

  std::unordered_map<const Region*, int> last_binder;
  std::unordered_map<const Region*, int> last_exchange;
  std::unordered_set<const Node*> hold_collectives;
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    Node* node = nodes_[i];
    for (const Value* input : node->inputs()) {
      if (input->producer() == nullptr) continue;
      const Node* user = ancestor_in(*input->region(), node);
      connect(numbers_.at(input->producer()), user == node ? i : numbers_.at(user));
    }
    for (const Node* earlier : node->after) connect(numbers_.at(earlier), i);
    const auto binder = last_binder.find(node->parent());
    if (binder != last_binder.end()) connect(binder->second, i);
    if (ends_block(*node)) last_binder[node->parent()] = i;
    if (node->op().form != Form::Collective && !hold_collectives.contains(node)) continue;
    hold_collectives.insert(node->parent()->owner());
    const auto [exchange, is_first] = last_exchange.emplace(node->parent(), i);
    if (!is_first) connect(std::exchange(exchange->second, i), i);
  }
  label_forest();
}

void Precedence::connect(int first, int second) {
  entries_[first].after.push_back(second);
  entries_[second].before.push_back(first);
}

// Each node hangs from its deepest predecessor, so the longest paths, which would cost most to
// search, lie in the forest.
void Precedence::label_forest() {
  const int count = static_cast<int>(entries_.size());
  std::vector<int> depths(count);
  std::vector<int> parents(count, count);
  for (int i = 0; i < count; ++i) {
    for (const int earlier : entries_[i].before) {
      if (depths[earlier] < depths[i]) continue;
      depths[i] = depths[earlier] + 1;
      parents[i] = earlier;
    }
  }
  for (int i = count - 1; i >= 0; --i) {
    if (parents[i] != count) entries_[parents[i]].descendants += entries_[i].descendants;
  }
  std::vector<int> next_label(count + 1);
  for (int i = 0; i < count; ++i) {
    entries_[i].label = next_label[parents[i]];
    next_label[parents[i]] += entries_[i].descendants;
    next_label[i] = entries_[i].label + 1;
  }
}

bool Precedence::leads_to(int from, int to) const {
  const int distance = entries_[to].label - entries_[from].label;
  return distance >= 0 && distance < entries_[from].descendants;
}

std::vector<Node*> Precedence::predecessors(const Node* node) const {
  const std::vector<int>& before = entries_[numbers_.at(node)].before;
  return permuted(nodes_, Ints(before.begin(), before.end()));
}

std::vector<Node*> Precedence::order(const Region& region) const {
  Ints numbers;
  for (const Node* node : region.nodes()) numbers.push_back(numbers_.at(node));
  std::ranges::sort(numbers.begin(), numbers.end() - 1, {},
                    [&](int i) { return ranking_.rank(i); });
  return permuted(nodes_, numbers);
}

bool Precedence::try_order(Node* first, Node* second) {
  if (are_exclusive(first, second)) return true;
  std::tie(first, second) = side_by_side(first, second);
  if (first == second || first->op().form == Form::Yield) return false;
  const int from = numbers_.at(first);
  const int to = numbers_.at(second);
  if (ranking_.rank(from) > ranking_.rank(to) && !make_room(from, to)) return false;
  connect(from, to);
  tentative_.emplace_back(from, to);
  return true;
}

/// Collects the nodes that follow from one end of a new edge, or lead to it, and rank between its
/// ends.
struct Precedence::Search {
  bool is_forward;
  int goal;  // the other end
  int id;
  std::vector<int> found;
  std::size_t expanded = 0;
  std::size_t edge = 0;

  bool is_done() const { return expanded == found.size(); }
};

/// Follows one more edge. False if that shows a path between the two ends.
bool Precedence::advance(Search& search) {
  const Entry& entry = entries_[search.found[search.expanded]];
  const std::vector<int>& edges = search.is_forward ? entry.after : entry.before;
  if (search.edge == edges.size()) {
    ++search.expanded;
    search.edge = 0;
    return true;
  }
  const int next = edges[search.edge++];
  const auto [early, late] =
      search.is_forward ? std::pair(next, search.goal) : std::pair(search.goal, next);
  if (ranking_.rank(early) > ranking_.rank(late) || entries_[next].seen_by == search.id)
    return true;
  const bool meets_other_search = entries_[next].seen_by >= searches_ - 1;
  entries_[next].seen_by = search.id;
  search.found.push_back(next);
  return !meets_other_search && !leads_to(early, late);
}

// Either what follows from `second` moves after `first`, or what leads to `first` moves before
// `second`. The two searches take turns, so the cost is that of the smaller.
bool Precedence::make_room(int first, int second) {
  searches_ += 2;
  std::array searches{Search{false, second, searches_ - 1, {first}},
                      Search{true, first, searches_, {second}}};
  for (std::size_t turn = 0;; turn ^= 1) {
    Search& search = searches.at(turn);
    if (!advance(search)) return false;
    if (!search.is_done()) continue;
    std::ranges::sort(search.found, {}, [&](int i) { return ranking_.rank(i); });
    if (search.is_forward) {
      for (auto i = search.found.rbegin(); i != search.found.rend(); ++i)
        ranking_.move_after(*i, first);
    } else {
      for (const int i : search.found) ranking_.move_before(i, second);
    }
    return true;
  }
}

void Precedence::commit() {
  for (const auto& [first, second] : tentative_) {
    std::vector<Node*>& edges = nodes_[second]->after;
    if (edges.empty() || edges.back() != nodes_[first]) edges.push_back(nodes_[first]);
  }
  tentative_.clear();
}

// The ranks stay: an order that respected more edges respects fewer.
void Precedence::roll_back() {
  for (; !tentative_.empty(); tentative_.pop_back()) {
    entries_[tentative_.back().first].after.pop_back();
    entries_[tentative_.back().second].before.pop_back();
  }
}

}  // namespace tenon
