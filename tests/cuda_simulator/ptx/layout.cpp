#include <algorithm>
#include <climits>
#include <numeric>
#include <queue>
#include <utility>

#include "ptx/kernel.h"

namespace simulator {
namespace {

using Blocks = std::vector<BasicBlock>;

std::vector<std::vector<int>> predecessors_of(const Blocks& blocks) {
  std::vector<std::vector<int>> predecessors(blocks.size());
  for (int block = 0; block < std::ssize(blocks); ++block) {
    for (const int successor : {blocks[block].next, blocks[block].taken}) {
      if (successor >= 0) predecessors[successor].push_back(block);
    }
  }
  return predecessors;
}

/// Keeps the blocks that `order` lists.
void reorder(Blocks& blocks, const std::vector<int>& order) {
  std::vector<int> position(blocks.size());
  Blocks ordered;
  for (const int block : order) {
    position[block] = ordered.size();
    ordered.push_back(std::move(blocks[block]));
  }
  for (BasicBlock& block : ordered) {
    if (block.next >= 0) block.next = position[block.next];
    if (block.taken >= 0) block.taken = position[block.taken];
  }
  blocks = std::move(ordered);
}

std::vector<int> reverse_postorder(const Blocks& blocks) {
  std::vector<int> order, stack = {0};
  std::vector<bool> seen(blocks.size());
  seen[0] = true;
  const auto is_new = [&](int block) { return block >= 0 && !seen[block]; };
  while (!stack.empty()) {
    const BasicBlock& block = blocks[stack.back()];
    if (const int next = is_new(block.taken) ? block.taken : block.next; is_new(next)) {
      seen[next] = true;
      stack.push_back(next);
    } else {
      order.push_back(stack.back());
      stack.pop_back();
    }
  }
  std::ranges::reverse(order);
  return order;
}

/// Sorts blocks that are in reverse postorder by the headers of the loops around them.
std::vector<int> loops_together(const Blocks& blocks) {
  const auto predecessors = predecessors_of(blocks);
  std::vector<std::vector<int>> keys(blocks.size());
  for (int header = 0; header < std::ssize(blocks); ++header) {
    keys[header].push_back(header);
    std::vector<int> body = predecessors[header];
    while (!body.empty()) {
      const int block = body.back();
      body.pop_back();
      if (block <= header || (!keys[block].empty() && keys[block].back() == header)) continue;
      keys[block].push_back(header);
      body.insert(body.end(), predecessors[block].begin(), predecessors[block].end());
    }
  }
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int a, int b) { return keys[a] < keys[b]; });
  return order;
}

/// The first and last operation at which a register holds something of use.
struct LiveRange {
  int first = INT_MAX, last = -1;
  std::vector<int> written_in;  ///< Blocks, in order.
  std::vector<int> wanted_by;   ///< Blocks that read it before they write it.

  void cover(int position) {
    first = std::min(first, position);
    last = std::max(last, position);
  }
};

std::vector<LiveRange> live_ranges(const Blocks& blocks, size_t register_count) {
  std::vector<LiveRange> ranges(register_count);
  std::vector<int> starts = {0};
  for (int block = 0; block < std::ssize(blocks); ++block) {
    int position = starts.back();
    for (const Op& op : blocks[block].ops) {
      for (int i = op.register_count - 1; i >= 0; --i) {
        LiveRange& range = ranges[op.registers[i]];
        range.cover(position);
        if (!range.written_in.empty() && range.written_in.back() == block) continue;
        (i < op.result_count ? range.written_in : range.wanted_by).push_back(block);
      }
      ++position;
    }
    starts.push_back(position + 1);
  }
  const auto predecessors = predecessors_of(blocks);
  std::vector<const LiveRange*> visitor(blocks.size());
  for (LiveRange& range : ranges) {
    while (!range.written_in.empty() && !range.wanted_by.empty()) {
      const int block = range.wanted_by.back();
      range.wanted_by.pop_back();
      if (std::exchange(visitor[block], &range) == &range) continue;
      range.cover(starts[block]);
      for (const int before : predecessors[block]) {
        range.cover(starts[before + 1] - 1);
        if (!std::ranges::binary_search(range.written_in, before))
          range.wanted_by.push_back(before);
      }
    }
  }
  return ranges;
}

/// A linear scan. It is right for diverged lanes too, since each has its own part of every slot.
void assign_slots(Kernel& kernel, const std::vector<int>& register_bits) {
  std::vector<LiveRange> ranges = live_ranges(kernel.blocks, register_bits.size());
  for (const Preset& preset : kernel.presets) ranges[preset.place] = {-1, INT_MAX};
  std::vector<u32> order(ranges.size()), places(ranges.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](u32 number) { return ranges[number].first; });

  using Occupied = std::pair<int, u32>;  // until when, and where
  std::array<std::priority_queue<Occupied, std::vector<Occupied>, std::greater<>>, 2> pools;
  for (const u32 number : order) {
    if (ranges[number].last < 0) continue;
    const bool is_wide = register_bits[number] == 64;
    auto& pool = pools[is_wide ? 1 : 0];
    if (!pool.empty() && pool.top().first < ranges[number].first) {
      places[number] = pool.top().second;
      pool.pop();
    } else {
      places[number] = kernel.register_file_bytes;
      kernel.register_file_bytes += warp_size * (is_wide ? 8 : 4);
    }
    pool.emplace(ranges[number].last, places[number]);
  }
  for (Preset& preset : kernel.presets) preset.place = places[preset.place];
  for (BasicBlock& block : kernel.blocks) {
    for (Op& op : block.ops) {
      for (int i = 0; i < op.register_count; ++i) op.registers[i] = places[op.registers[i]];
    }
  }
}

}  // namespace

void lay_out(Kernel& kernel, const std::vector<int>& register_bits) {
  reorder(kernel.blocks, reverse_postorder(kernel.blocks));
  reorder(kernel.blocks, loops_together(kernel.blocks));
  assign_slots(kernel, register_bits);
}

}  // namespace simulator
