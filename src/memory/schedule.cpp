// Scheduling. The best order is NP-hard to find, so a few cheap ones are tried and measured.
#include <algorithm>
#include <random>

#include "memory/liveness.h"
#include "memory/overlap.h"
#include "memory/precedence.h"

namespace tenon {
namespace {

/// One region's nodes by number, without its Yield.
class Scheduler {
 public:
  using Order = std::vector<int>;

  Scheduler(const Region& region, const Precedence& precedence, const Liveness& liveness)
      : nodes_(part(region.nodes(), 0, -1)),
        before_(nodes_.size()),
        after_(nodes_.size()),
        touched_(nodes_.size()) {
    std::unordered_map<const Node*, int> numbers;
    std::unordered_map<int, int> buffers;
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      numbers[nodes_[i]] = i;
      for (const Node* earlier : precedence.predecessors(nodes_[i])) {
        before_[i].push_back(numbers.at(earlier));
        after_[numbers.at(earlier)].push_back(i);
      }
      for (const int buffer : liveness.touched(nodes_[i])) {
        const auto [entry, is_new] = buffers.emplace(buffer, bytes_.size());
        if (is_new) {
          bytes_.push_back(liveness.bytes(buffer).typical());
          users_.emplace_back();
        }
        touched_[i].push_back(entry->second);
        users_[entry->second].push_back(i);
      }
    }
  }

  std::vector<Node*> nodes_in(const Order& order) const {
    return permuted(nodes_, Ints(order.begin(), order.end()));
  }

  /// The written order wins ties, since it tends to use values while they are in cache.
  Order lowest_peak() const {
    const Ints written = iota(0, std::ssize(nodes_));
    const std::array orders{Order(written.begin(), written.end()), depth_first(false),
                            depth_first(true), greedy()};
    return *std::ranges::min_element(orders, {}, [&](const Order& order) { return peak(order); });
  }

  Order random(std::mt19937_64& generator) const {
    std::vector<double> keys(nodes_.size());
    for (double& key : keys) key = std::uniform_real_distribution()(generator);
    return by_priority([&](int node) { return keys[node]; }, [](int, const auto&) {});
  }

 private:
  double peak(const Order& order) const {
    std::vector<std::size_t> done(bytes_.size());
    double live = 0;
    double most = 0;
    for (const int node : order) {
      for (const int buffer : touched_[node]) live += done[buffer]++ == 0 ? bytes_[buffer] : 0;
      most = std::max(most, live);
      for (const int buffer : touched_[node]) {
        live -= done[buffer] == users_[buffer].size() ? bytes_[buffer] : 0;
      }
    }
    return most;
  }

  /// Finishes one operand's whole subgraph before starting the next.
  Order depth_first(bool last_operand_first) const {
    Order order;
    std::vector<std::size_t> visited(nodes_.size());
    std::vector<bool> placed(nodes_.size());
    for (int sink = 0; sink < std::ssize(nodes_); ++sink) {
      for (std::vector<int> path(after_[sink].empty() ? 1 : 0, sink); !path.empty();) {
        const int node = path.back();
        const std::size_t count = before_[node].size();
        if (visited[node] == count) {
          placed[node] = true;
          order.push_back(node);
          path.pop_back();
          continue;
        }
        const std::size_t i = visited[node]++;
        const int next = before_[node][last_operand_first ? count - 1 - i : i];
        if (!placed[next]) path.push_back(next);
      }
    }
    return order;
  }

  /// Always runs the node that adds least to what is live.
  Order greedy() const {
    std::vector<std::size_t> done(bytes_.size());
    const auto growth = [&](int node) {
      double bytes = 0;
      for (const int buffer : touched_[node]) {
        if (done[buffer] == 0) bytes += bytes_[buffer];
        if (done[buffer] + 1 == users_[buffer].size()) bytes -= bytes_[buffer];
      }
      return bytes;
    };
    return by_priority(growth, [&](int node, const auto& reconsider) {
      for (const int buffer : touched_[node]) {
        if (++done[buffer] != 1 && done[buffer] + 1 != users_[buffer].size()) continue;
        for (const int user : users_[buffer]) reconsider(user);
      }
    });
  }

  /// List scheduling. `ran` hears of each choice, and names the nodes whose key it has changed.
  template <class Key, class Ran>
  Order by_priority(Key key, Ran ran) const {
    std::set<std::pair<double, int>> ready;
    std::vector<double> keys(nodes_.size());
    std::vector<std::size_t> waiting(nodes_.size());
    const auto enqueue = [&](int node) { ready.emplace(keys[node] = key(node), node); };
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      waiting[node] = before_[node].size();
      if (waiting[node] == 0) enqueue(node);
    }
    Order order;
    while (!ready.empty()) {
      const int node = ready.extract(ready.begin()).value().second;
      order.push_back(node);
      ran(node, [&](int other) {
        if (ready.erase({keys[other], other}) != 0) enqueue(other);
      });
      for (const int next : after_[node]) {
        if (--waiting[next] == 0) enqueue(next);
      }
    }
    return order;
  }

  std::vector<Node*> nodes_;
  std::vector<std::vector<int>> before_;
  std::vector<std::vector<int>> after_;
  std::vector<std::vector<int>> touched_;
  std::vector<double> bytes_;            // by buffer
  std::vector<std::vector<int>> users_;  // by buffer
};

}  // namespace

void schedule(IrGraph& graph, const MemoryPlan& plan, Ordering ordering, std::uint64_t seed) {
  const Precedence precedence(graph);
  const Liveness liveness(graph, plan);
  std::mt19937_64 generator(seed);
  for (Region* region : all_regions(graph.body())) {
    const Scheduler scheduler(*region, precedence, liveness);
    const Scheduler::Order order =
        ordering == Ordering::Random ? scheduler.random(generator) : scheduler.lowest_peak();
    for (Node* node : overlap_collectives(scheduler.nodes_in(order), precedence))
      region->move(*node, region->yield());
  }
}

}  // namespace tenon
