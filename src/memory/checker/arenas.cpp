#include <algorithm>

#include "memory/checker/checker.h"
#include "support/tensor_data.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

class ArenaChecker {
 public:
  explicit ArenaChecker(const MemoryPlan& plan) : plan_(plan) {}

  void check_region(const Region& region) {
    const std::vector<Block>& blocks = plan_.blocks.at(&region);
    std::vector<Node*> listed;
    for (const Block& block : blocks) {
      listed = concatenated(std::move(listed), block.nodes);
      for (const Allocation& allocation : concatenated(block.fixed, block.arena)) {
        const Size needed = plan_.buffers[allocation.buffer].owner->type.bytes();
        if (allocation.bytes != ceil_div(needed, buffer_alignment) * buffer_alignment) {
          reject_plan(region.yield(), "ends a region with a buffer of the wrong size");
        }
        tenancies_[allocation.buffer] = {&region};
      }
      // A launch still holds its buffers when one starts that does not wait for it.
      std::unordered_map<const Node*, const Node*> last_beside;
      for_each_overlap(block, plan_, [&](const Node& earlier, const Node& later) {
        last_beside[&earlier] = &later;
      });
      for (const auto& [launch, later] : last_beside) under_way_.emplace(later, launch);
      for (Node* node : block.nodes) {
        current_[&region] = {node, ++clock_};
        visit(*node);
      }
    }
    if (listed != region.nodes()) reject_plan(region.yield(), "ends blocks that are out of order");
    for (const Block& block : blocks) {
      check_arena(block.fixed);
      check_arena(block.arena);
    }
    for (const Block& block : blocks) {
      for (const Allocation& allocation : concatenated(block.fixed, block.arena))
        tenancies_.erase(allocation.buffer);
    }
  }

 private:
  struct Moment {
    const Node* node = nullptr;
    int time = 0;
  };
  /// Times are those of the buffer's own region, so a use inside a Loop spans the whole loop.
  struct Tenancy {
    const Region* region = nullptr;
    Moment first;
    Moment last;
  };

  void visit(const Node& node) {
    for (auto [step, end] = under_way_.equal_range(&node); step != end; ++step)
      touch(*step->second);
    if (node.op().form == Form::Collective) under_way_.emplace(plan_.waits.at(&node), &node);
    if (node.op().is_control_flow()) {
      for (const auto& inner : node.regions()) check_region(*inner);
    }
    static const std::set readers{Form::ReadSizes, Form::Loop, Form::Yield};
    if (plan_.is_kernel(node) || readers.contains(node.op().form)) touch(node);
  }

  void touch(const Node& node) {
    for (const Value* value : concatenated(node.inputs(), node.outputs())) {
      if (plan_.buffer(value).kind != Buffer::Kind::Arena) continue;
      const auto found = tenancies_.find(plan_.place(value).buffer);
      if (found == tenancies_.end()) reject_plan(node, "uses a buffer that is not laid out yet");
      Tenancy& tenancy = found->second;
      tenancy.last = current_.at(tenancy.region);
      if (tenancy.first.node == nullptr) tenancy.first = tenancy.last;
    }
  }

  // Allocations only name earlier ones, so it is enough that each one in use names the next one
  // down that is in use: the rest follows by transitivity.
  void check_arena(const std::vector<Allocation>& arena) const {
    struct Event {
      std::vector<int> arriving;
      std::vector<int> leaving;
    };
    std::map<int, Event> events;
    for (int i = 0; i < std::ssize(arena); ++i) {
      const Tenancy& tenancy = tenancies_.at(arena[i].buffer);
      if (tenancy.first.node == nullptr) continue;
      events[tenancy.first.time].arriving.push_back(i);
      events[tenancy.last.time].leaving.push_back(i);
    }
    std::set<int> in_use;
    for (const auto& [time, event] : events) {
      in_use.insert(event.arriving.begin(), event.arriving.end());
      for (const int i : event.arriving) {
        const auto place = in_use.find(i);
        const bool clear_below = place == in_use.begin() || lies_above(arena, i, *std::prev(place));
        const bool clear_above =
            std::next(place) == in_use.end() || lies_above(arena, *std::next(place), i);
        if (!clear_below || !clear_above) {
          reject_plan(*tenancies_.at(arena[i].buffer).first.node,
                      "uses a buffer that may overlap another live one");
        }
      }
      for (const int i : event.leaving) in_use.erase(i);
    }
  }

  static bool lies_above(const std::vector<Allocation>& arena, int upper, int lower) {
    std::set<int> pending{upper};
    while (!pending.empty() && *pending.rbegin() > lower) {
      const int next = pending.extract(std::prev(pending.end())).value();
      const std::vector<int>& below = arena[next].above;
      if (std::ranges::count(below, lower) != 0) return true;
      std::ranges::copy_if(below, std::inserter(pending, pending.end()),
                           [&](int i) { return i < next; });
    }
    return false;
  }

  const MemoryPlan& plan_;
  int clock_ = 0;
  /// Collectives and launches, by the last node at which they may be unfinished.
  std::multimap<const Node*, const Node*> under_way_;
  std::unordered_map<const Region*, Moment> current_;
  std::unordered_map<int, Tenancy> tenancies_;
};

}  // namespace

void check_arenas(const IrGraph& graph, const MemoryPlan& plan) {
  ArenaChecker(plan).check_region(graph.body());
}

}  // namespace tenon
