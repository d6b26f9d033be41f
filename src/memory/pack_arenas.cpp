// Divides each region into blocks, and gives each arena buffer a live range and a place in one.
#include <algorithm>
#include <cmath>
#include <utility>

#include "memory/interval_packing.h"
#include "memory/liveness.h"
#include "memory/overlap.h"
#include "support/tensor_data.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

/// Keeps the sizes that may be the largest. Past a handful, the likeliest.
void add_candidate(std::vector<Size>& candidates, const Size& size) {
  constexpr std::size_t max_candidates = 8;
  if (std::ranges::any_of(candidates,
                          [&](const Size& other) { return known_at_most(size, other); })) {
    return;
  }
  std::erase_if(candidates, [&](const Size& other) { return known_at_most(other, size); });
  candidates.push_back(size);
  if (candidates.size() > max_candidates) {
    candidates.erase(std::ranges::min_element(candidates, {}, &Size::typical));
  }
}

class RegionPacker {
 public:
  RegionPacker(const Region& region, MemoryPlan& plan, const Liveness& liveness, Reuse reuse,
               std::vector<int>& merged_into)
      : nodes_(region.nodes()),
        plan_(plan),
        liveness_(liveness),
        reuse_(reuse),
        merged_into_(merged_into) {}

  std::vector<Block> run() {
    find_ranges();
    if (reuse_ == Reuse::WhenDead) {
      for (int time = 0; time < std::ssize(nodes_); ++time) {
        overwrite_dying_input(time);
        keep_until_wait(time);
      }
      for (auto& [buffer, range] : ranges_) range.last = std::max(range.last, range.settled);
    }
    std::vector<std::vector<int>> residents(blocks_.size());
    for (const auto& [buffer, range] : ranges_) {
      if (range.block > block_at_[range.first]) {
        plan_.buffers[buffer].kind = Buffer::Kind::Heap;
      } else {
        residents[range.block].push_back(buffer);
      }
    }
    for (std::size_t i = 0; i < blocks_.size(); ++i) pack(residents[i], blocks_[i]);
    return std::move(blocks_);
  }

 private:
  struct Span {
    int first;
    int last;
    std::size_t block;  // the first in which the buffer's size is known
    /// Until when the steps that use it may still be running on other streams: all of them, and
    /// all but the last.
    int settled = -1;
    int settled_but_last = -1;
  };

  void find_ranges() {
    std::map<std::string, std::size_t> known_from;
    blocks_.emplace_back();
    for (Node* node : nodes_) {
      blocks_.back().nodes.push_back(node);
      block_at_.push_back(blocks_.size() - 1);
      if (!ends_block(*node)) continue;
      for (const Size& symbol : node->binds()) known_from[symbol.str()] = blocks_.size();
      blocks_.emplace_back();
    }
    const std::vector<int> ends = latest_ends();
    for (int time = 0; time < std::ssize(nodes_); ++time) {
      for (const int buffer : liveness_.touched(nodes_[time])) {
        Span& range = ranges_.try_emplace(buffer, Span{time, time, 0}).first->second;
        range.last = time;
        range.settled_but_last = std::exchange(range.settled, std::max(range.settled, ends[time]));
      }
    }
    for (auto& [buffer, range] : ranges_) {
      std::set<std::string> symbols;
      collect_symbols(liveness_.bytes(buffer), symbols);
      for (const std::string& symbol : symbols)
        range.block = std::max(range.block, known_from[symbol]);
    }
  }

  /// For each node, the time of the last one that may run beside it, or else its own.
  std::vector<int> latest_ends() const {
    std::vector<int> ends(nodes_.size());
    std::unordered_map<const Node*, int> times;
    for (int time = static_cast<int>(nodes_.size()) - 1; time >= 0; --time) {
      ends[time] = time;
      const auto launch = plan_.launches.find(nodes_[time]);
      if (launch == plan_.launches.end()) continue;
      times[nodes_[time]] = time;
      ends[time] = times.at(launch->second.overlaps_until);
    }
    return ends;
  }

  int buffer_of(const Value* value) const { return merged_into_[plan_.place(value).buffer]; }

  /// Lets a result take the buffer of an input that nothing reads afterwards.
  void overwrite_dying_input(int time) {
    const Node& node = *nodes_[time];
    if (!plan_.is_kernel(node)) return;
    const auto result = ranges_.find(buffer_of(node.output()));
    if (result == ranges_.end() || result->second.first != time) return;
    if (may_run_beside_other_parts(node)) return;
    for (const Value* input : node.inputs()) {
      const auto dying = ranges_.find(buffer_of(input));
      if (dying == ranges_.end() || dying == result || dying->second.last != time ||
          dying->second.settled_but_last >= time ||
          (liveness_.is_fixed(result->first) && !liveness_.is_fixed(dying->first)) ||
          liveness_.bytes(dying->first) != liveness_.bytes(result->first) ||
          !reads_only_in_place(node, dying->first)) {
        continue;
      }
      merged_into_[result->first] = dying->first;
      Span& joined = dying->second;
      joined.last = result->second.last;
      joined.settled = result->second.settled;
      joined.settled_but_last = result->second.settled_but_last;
      ranges_.erase(result);
      return;
    }
  }

  /// Whether it writes one part of a buffer, whose other parts another stream may write meanwhile.
  bool may_run_beside_other_parts(const Node& node) const {
    const auto launch = plan_.launches.find(&node);
    return launch != plan_.launches.end() && launch->second.overlaps_until != &node &&
           node.output()->type.count() != plan_.buffer(node.output()).owner->type.count();
  }

  /// A collective uses its buffers until it is waited for.
  void keep_until_wait(int time) {
    const auto wait = plan_.waits.find(nodes_[time]);
    if (wait == plan_.waits.end()) return;
    const auto end = static_cast<int>(std::find(nodes_.begin() + time, nodes_.end(), wait->second) -
                                      nodes_.begin());
    for (const Value* value : {nodes_[time]->input(), nodes_[time]->output()}) {
      const auto range = ranges_.find(buffer_of(value));
      if (range != ranges_.end()) range->second.last = std::max(range->second.last, end);
    }
  }

  bool reads_only_in_place(const Node& node, int buffer) const {
    for (std::size_t i = 0; i < node.inputs().size(); ++i) {
      if (buffer_of(node.input(i)) != buffer) continue;
      if (plan_.place(node.input(i)).layout != plan_.place(node.output()).layout ||
          !may_overwrite(node, i)) {
        return false;
      }
    }
    return true;
  }

  void pack(const std::vector<int>& buffers, Block& block) const {
    std::vector<int> fixed;
    std::vector<int> moving;
    for (const int buffer : buffers)
      (liveness_.is_fixed(buffer) ? fixed : moving).push_back(buffer);
    block.arena_bytes = stack(moving, block.arena);
    for (const Size& fixed_bytes : stack(fixed, block.fixed)) {
      if (block.arena_bytes.empty()) block.arena_bytes.emplace_back();
      for (Size& bytes : block.arena_bytes) bytes += fixed_bytes;
    }
    block.lower_bound_bytes = most_live(buffers);
  }

  /// Returns the candidates for the arena's size, of which there is one if all sizes are constants.
  std::vector<Size> stack(const std::vector<int>& buffers, std::vector<Allocation>& arena) const {
    std::vector<Size> arena_bytes;
    std::vector<LiveRange> ranges;
    for (const int buffer : buffers) {
      const Span& span = ranges_.at(buffer);
      // Whole numbers of cache lines keep the packer's arithmetic exact.
      const double lines =
          std::clamp(liveness_.bytes(buffer).typical() / buffer_alignment, 1.0, 0x1p32);
      ranges.push_back(reuse_ == Reuse::Never ? LiveRange{0, 0, 1}
                                              : LiveRange{span.first, span.last, std::ceil(lines)});
    }
    Stacking stacking = pack_ranges(ranges);
    std::vector<std::vector<Size>> ends;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const int buffer = buffers[stacking.order[i]];
      const Size& bytes = liveness_.bytes(buffer);
      std::vector<Size> end{bytes};
      for (const int below : stacking.below[i]) {
        for (const Size& start : ends[below]) add_candidate(end, start + bytes);
      }
      for (const Size& size : end) add_candidate(arena_bytes, size);
      ends.push_back(std::move(end));
      arena.push_back({buffer, bytes, std::move(stacking.below[i])});
    }
    return arena_bytes;
  }

  std::vector<Size> most_live(const std::vector<int>& buffers) const {
    std::map<int, Size> changes;
    for (const int buffer : buffers) {
      changes[ranges_.at(buffer).first] += liveness_.bytes(buffer);
      changes[ranges_.at(buffer).last + 1] += -liveness_.bytes(buffer);
    }
    std::vector<Size> most;
    Size live = 0;
    for (const auto& [time, change] : changes) add_candidate(most, live += change);
    return most;
  }

  std::vector<Node*> nodes_;
  MemoryPlan& plan_;
  const Liveness& liveness_;
  Reuse reuse_;
  std::vector<int>& merged_into_;
  std::vector<Block> blocks_;
  std::vector<std::size_t> block_at_;  // by time
  std::map<int, Span> ranges_;         // by buffer
};

}  // namespace

void pack_arenas(IrGraph& graph, MemoryPlan& plan, Reuse reuse) {
  const Liveness liveness(graph, plan);
  const Ints identity = iota(0, std::ssize(plan.buffers));
  std::vector<int> merged_into(identity.begin(), identity.end());
  for (const Region* region : all_regions(graph.body())) {
    place_waits(*region, plan);
    plan.blocks[region] = RegionPacker(*region, plan, liveness, reuse, merged_into).run();
  }
  for (auto& [value, place] : plan.places) place.buffer = merged_into[place.buffer];
}

}  // namespace tenon
