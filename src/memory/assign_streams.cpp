// Puts independent launches on different streams, and orders the rest with events.
//
// The edges of the graph already order any two steps that use the same part of a buffer, since any
// schedule that follows them is right. Buffers do not share room in the arena yet: the packer comes
// next, and reuses room only across the order that is fixed here. So memory never adds an event.
//
// The launches keep their schedule. What is known to be complete at any point is a vector clock,
// the latest launch of each stream, which makes the work linear in the number of edges.
#include <algorithm>
#include <utility>

#include "memory/placement.h"
#include "memory/precedence.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// A launch never runs beside one that is more than this many launches older. Every buffer that
/// the older one uses stays live until then, so this bounds what streams add to the arena.
constexpr int window = 32;
/// A result of this size is a tile of 128 x 128 floats for each of a large GPU's 130 or so
/// multiprocessors. Another kernel would find no room beside it, and only add to the arena.
constexpr double bytes_that_fill_device = 8 << 20;
/// Moving this much at 2 TB/s takes as long as starting a kernel, some two microseconds.
constexpr double bytes_per_launch = 4 << 20;

constexpr int none = -1;

/// For each stream, the number of its latest launch that is complete.
using Clock = std::vector<int>;

void advance(Clock& clock, const Clock& other) {
  for (std::size_t i = 0; i < clock.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

double duration_of(const Node& launch) {
  double bytes = launch.output()->type.bytes().typical();
  // A kernel may read only a little of an operand, as Gather does of its table.
  for (const Value* input : launch.inputs())
    bytes += std::min(input->type.bytes().typical(), bytes_per_launch);
  return 1 + bytes / bytes_per_launch;
}

/// The nodes between two steps that are not launches.
class Stretch {
 public:
  Stretch(std::span<Node* const> nodes, const Precedence& precedence, MemoryPlan& plan,
          const std::vector<bool>& may_move, int streams)
      : plan_(plan), may_move_(may_move), queues_(streams), nothing_(streams, none) {
    std::unordered_map<const Node*, int> numbers;
    for (const Node* node : nodes) {
      numbers.emplace(node, items_.size());
      Item& item = items_.emplace_back(Item{node, plan.is_kernel(*node)});
      for (const Node* earlier : precedence.predecessors(node)) {
        if (numbers.contains(earlier)) item.before.push_back(numbers.at(earlier));
      }
    }
  }

  void assign() {
    find_heirs();
    for (int i = 0; i < std::ssize(items_); ++i) {
      Item& item = items_[i];
      item.clock = nothing_;
      for (const int earlier : item.before) advance(item.clock, items_[earlier].clock);
      if (item.is_launch) add_launch(i);
    }
  }

 private:
  struct Item {
    const Node* node;
    bool is_launch;
    std::vector<int> before;
    /// The next launch on the longest path that leaves this node, and how long the path takes.
    int heir = none;
    double remaining = 0;
    /// What is complete when this node is.
    Clock clock;
  };

  void find_heirs() {
    for (int i = static_cast<int>(items_.size()) - 1; i >= 0; --i) {
      const Item& item = items_[i];
      const double remaining = item.remaining + (item.is_launch ? duration_of(*item.node) : 0);
      for (const int earlier : item.before) {
        if (remaining < items_[earlier].remaining) continue;
        items_[earlier].remaining = remaining;
        items_[earlier].heir = item.is_launch ? i : item.heir;
      }
    }
  }

  int streams() const { return static_cast<int>(queues_.size()); }
  int last_on(int stream) const { return queues_[stream].empty() ? none : queues_[stream].back(); }

  void add_launch(int number) {
    const Node& node = *items_[number].node;
    Clock& clock = items_[number].clock;
    const bool fills_device = node.output()->type.bytes().typical() >= bytes_that_fill_device;
    follow_users_of_moving_buffers(node, clock);
    if (std::ssize(launches_) > window)
      too_old_ = std::max(too_old_, launches_[launches_.size() - window - 1]);
    limit_overlap(fills_device ? number : too_old_, clock);

    const int stream = choose_stream(number);
    plan_.launches[&node] = {stream, events_for(stream, clock), &node};
    if (last_on(stream) != none) advance(clock, items_[last_on(stream)].clock);
    clock[stream] = number;
    queues_[stream].push_back(number);
    launches_.push_back(number);
    if (fills_device) too_old_ = number;
    note_overlaps(node, clock);
    note_uses_of_moving_buffers(node, clock);
  }

  /// A write may move a buffer that grows on demand, so it counts as writing all of it.
  void follow_users_of_moving_buffers(const Node& node, Clock& clock) const {
    const auto follow = [&](const std::map<int, Clock>& by_buffer, const Value* value) {
      const auto found = by_buffer.find(plan_.place(value).buffer);
      if (found != by_buffer.end()) advance(clock, found->second);
    };
    for (const Value* input : node.inputs()) follow(written_, input);
    for (const Value* result : node.outputs()) follow(used_, result);
  }

  void note_uses_of_moving_buffers(const Node& node, const Clock& clock) {
    for (const Value* value : concatenated(node.inputs(), node.outputs())) {
      const int buffer = plan_.place(value).buffer;
      if (!may_move_[buffer]) continue;
      advance(used_.try_emplace(buffer, nothing_).first->second, clock);
      if (value->producer() == &node) written_[buffer] = clock;
    }
  }

  /// Waits for the end of each stream with an unfinished launch up to `oldest`. Waiting for just
  /// that launch would take another event at every step.
  void limit_overlap(int oldest, Clock& clock) const {
    for (int stream = 0; stream < streams(); ++stream) {
      const auto unfinished = std::ranges::upper_bound(queues_[stream], clock[stream]);
      if (unfinished != queues_[stream].end() && *unfinished <= oldest)
        advance(clock, items_[last_on(stream)].clock);
    }
  }

  /// Neighbours on a stream overlap their start-up, so a longest path keeps to one stream.
  int choose_stream(int number) const {
    enum Fit : std::uint8_t { Inherited, Finished, Unused, Promised, Busy };
    const auto fit = [&](int stream) {
      const int last = last_on(stream);
      if (last == none) return Unused;
      if (items_[last].heir == number) return Inherited;
      if (items_[number].clock[stream] < last) return Busy;
      return items_[last].heir > number && last > too_old_ ? Promised : Finished;
    };
    // Of the streams that would delay it, the one that has had the longest to drain.
    const auto rank = [&](int stream) {
      return std::pair(fit(stream), fit(stream) == Busy ? last_on(stream) : 0);
    };
    int best = 0;
    for (int stream = 1; stream < streams(); ++stream) {
      if (rank(stream) < rank(best)) best = stream;
    }
    return best;
  }

  /// Those of `needed` that follow neither from the stream's own order nor from each other.
  std::vector<const Node*> events_for(int stream, Clock needed) const {
    needed[stream] = last_on(stream);
    std::vector<const Node*> events;
    for (int other = 0; other < streams(); ++other) {
      const int launch = needed[other];
      const auto implies = [&](int rival) {
        return rival != none && rival != launch && items_[rival].clock[other] >= launch;
      };
      if (other != stream && launch != none && std::ranges::none_of(needed, implies))
        events.push_back(items_[launch].node);
    }
    return events;
  }

  void note_overlaps(const Node& node, const Clock& clock) {
    for (int stream = 0; stream < streams(); ++stream) {
      const std::vector<int>& queue = queues_[stream];
      for (auto other = std::ranges::upper_bound(queue, clock[stream]); other != queue.end();
           ++other) {
        plan_.launches.at(items_[*other].node).overlaps_until = &node;
      }
    }
  }

  MemoryPlan& plan_;
  const std::vector<bool>& may_move_;
  std::vector<Item> items_;
  std::vector<int> launches_;
  std::vector<std::vector<int>> queues_;  // the same, by stream
  Clock nothing_;
  int too_old_ = none;  // the latest launch that nothing may run beside any more
  std::map<int, Clock> written_;
  std::map<int, Clock> used_;
};

/// By buffer, whether the steps that write it may have to grow it as they go.
std::vector<bool> find_moving_buffers(const IrGraph& graph, const MemoryPlan& plan) {
  using enum Buffer::Kind;
  const std::set<std::string> late = symbols_bound_in(graph.body());
  std::vector<bool> may_move;
  may_move.reserve(plan.buffers.size());
  for (const Buffer& buffer : plan.buffers) {
    std::set<std::string> symbols;
    if (!late.empty()) collect_symbols(buffer.owner->type.bytes(), symbols);
    may_move.push_back(
        buffer.kind == Heap || buffer.kind == Host || buffer.kind == NextState ||
        std::ranges::any_of(symbols, [&](const auto& name) { return late.contains(name); }));
  }
  return may_move;
}

}  // namespace

void assign_streams(const IrGraph& graph, MemoryPlan& plan, int streams) {
  if (streams < 2) return;
  const Precedence precedence(graph);
  const std::vector<bool> may_move = find_moving_buffers(graph, plan);
  const auto waits_for_all = [](const Node* node) {
    return runs_on_host(*node) || node->op().is_control_flow() || node->op().form == Form::Yield;
  };
  for (const Region* region : all_regions(graph.body())) {
    const std::vector<Node*> nodes = region->nodes();
    for (auto first = nodes.begin(); first != nodes.end();) {
      const auto end = std::find_if(first, nodes.end(), waits_for_all);
      Stretch({first, end}, precedence, plan, may_move, streams).assign();
      first = std::next(end);
    }
  }
}

}  // namespace tenon
