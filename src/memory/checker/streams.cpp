// The other checks replay the steps one after another. That is sound if any two launches that the
// streams and events leave unordered could change places: neither may write what the other uses.
#include <algorithm>

#include "memory/checker/checker.h"
#include "memory/checker/footprints.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// Follows a block as a device would, and lists for each launch those that may still be running.
class Rehearsal {
 public:
  explicit Rehearsal(const MemoryPlan& plan) : plan_(plan) {}

  void run(const Block& block, const OnOverlap& on_overlap) {
    static const std::set others{Form::Host, Form::Collective, Form::ReadSizes, Form::If,
                                 Form::Loop};
    for (const Node* node : block.nodes) {
      if (others.contains(node->op().form)) {
        queues_.clear();
      } else if (plan_.is_kernel(*node)) {
        launch(*node, on_overlap);
      }
    }
  }

 private:
  /// By stream, how many of its launches have ended.
  using Progress = std::map<int, std::size_t>;

  void launch(const Node& node, const OnOverlap& on_overlap) {
    const auto planned = plan_.launches.find(&node);
    if (planned == plan_.launches.end()) reject_plan(node, "has no stream");
    const int stream = planned->second.stream;
    std::vector<const Node*>& own = queues_[stream];
    Progress progress = own.empty() ? Progress() : at_end_of_.at(own.back());
    for (const Node* awaited : planned->second.after) {
      if (!is_queued(awaited)) reject_plan(node, "waits for something that is no earlier launch");
      for (const auto& [other, count] : at_end_of_.at(awaited))
        progress[other] = std::max(progress[other], count);
    }
    for (const auto& [other, queue] : queues_) {
      for (const Node* running : std::span(queue).subspan(progress[other]))
        on_overlap(*running, node);
    }
    own.push_back(&node);
    progress[stream] = own.size();
    at_end_of_[&node] = std::move(progress);
  }

  bool is_queued(const Node* node) const {
    if (!at_end_of_.contains(node)) return false;
    const int stream = plan_.launches.at(node).stream;
    const std::size_t position = at_end_of_.at(node).at(stream) - 1;
    const auto queue = queues_.find(stream);
    return queue != queues_.end() && position < queue->second.size() &&
           queue->second[position] == node;
  }

  const MemoryPlan& plan_;
  std::map<int, std::vector<const Node*>> queues_;  // since the last step that was not a launch
  std::unordered_map<const Node*, Progress> at_end_of_;
};

/// Whether the runtime may reallocate the buffer for a step that writes a part of it.
bool grows_on_demand(const Buffer& buffer, const std::set<std::string>& late_symbols) {
  using enum Buffer::Kind;
  if (buffer.kind != Output) return std::set{Heap, Host, NextState}.contains(buffer.kind);
  std::set<std::string> symbols;
  collect_symbols(buffer.owner->type.bytes(), symbols);
  return std::ranges::any_of(symbols,
                             [&](const auto& name) { return late_symbols.contains(name); });
}

}  // namespace

void for_each_overlap(const Block& block, const MemoryPlan& plan, const OnOverlap& on_overlap) {
  if (!plan.launches.empty()) Rehearsal(plan).run(block, on_overlap);
}

void check_streams(const IrGraph& graph, const MemoryPlan& plan) {
  if (plan.launches.empty()) return;
  Footprints footprints(graph, plan);
  const std::set<std::string> late_symbols = symbols_bound_in(graph.body());
  const auto require_apart = [&](const Node& writer, const Node& other) {
    for (const Value* written : writer.outputs()) {
      const int buffer = plan.place(written).buffer;
      for (const Value* used : concatenated(other.inputs(), other.outputs())) {
        if (plan.place(used).buffer != buffer) continue;
        if (grows_on_demand(plan.buffers[buffer], late_symbols) ||
            !footprints.are_disjoint(written, used)) {
          reject_plan(writer, "may write memory while " + other.label() + " uses it");
        }
      }
    }
  };
  for (const Region* region : all_regions(graph.body())) {
    for (const Block& block : plan.blocks.at(region)) {
      for_each_overlap(block, plan, [&](const Node& earlier, const Node& later) {
        require_apart(earlier, later);
        require_apart(later, earlier);
      });
    }
  }
}

}  // namespace tenon
