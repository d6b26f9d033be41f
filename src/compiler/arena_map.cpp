#include "compiler/arena_map.h"

#include <algorithm>

namespace tenon {
namespace {

/// By buffer, with no place yet.
std::map<int, Tenancy> live_ranges(const MemoryPlan& plan, const std::vector<const Node*>& steps) {
  std::map<int, Tenancy> ranges;
  for (int step = 0; step < std::ssize(steps); ++step) {
    const Node& node = *steps[step];
    for (const Value* value : concatenated(node.inputs(), node.outputs())) {
      Tenancy& range =
          ranges.try_emplace(plan.place(value).buffer, Tenancy{"", step}).first->second;
      range.last_step = step;
      if (range.value.empty()) range.value = value->name.empty() ? node.label() : value->name;
    }
  }
  return ranges;
}

}  // namespace

std::vector<Tenancy> map_arena(const IrGraph& graph, const MemoryPlan& plan,
                               const std::vector<const Node*>& steps, const SizeValues& values) {
  constexpr int64_t most_bytes = int64_t{1} << 60;
  const std::map<int, Tenancy> ranges = live_ranges(plan, steps);
  std::vector<Tenancy> tenancies;
  int64_t top = 0;
  const auto add = [&](const std::vector<Allocation>& arena) {
    const int64_t base = top;
    std::vector<int64_t> ends;
    for (const Allocation& allocation : arena) {
      int64_t start = base;
      for (const int below : allocation.above) start = std::max(start, ends[below]);
      ends.push_back(std::clamp(start + values(allocation.bytes), start, most_bytes));
      top = std::max(top, ends.back());
      if (!ranges.contains(allocation.buffer)) continue;
      Tenancy& tenancy = tenancies.emplace_back(ranges.at(allocation.buffer));
      tenancy.offset = start;
      tenancy.bytes = ends.back() - start;
    }
  };
  for (const Region* region : all_regions(graph.body())) {
    for (const Block& block : plan.blocks.at(region)) {
      add(block.fixed);
      add(block.arena);
    }
  }
  return tenancies;
}

}  // namespace tenon
