// Visits the parts of a plan, whichever branches a run takes.
#pragma once

#include "format/plan_generated.h"

namespace tenon {

/// Calls `visit` on each block in and below `region`.
template <class Visit>
void for_each_block(const plan::RegionT& region, const Visit& visit) {
  for (const auto& block : region.blocks) {
    visit(*block);
    for (const auto& step : block->steps) {
      if (step->loop) for_each_block(*step->loop->body, visit);
      if (!step->branch) continue;
      for_each_block(*step->branch->then_region, visit);
      for_each_block(*step->branch->else_region, visit);
    }
  }
}

/// The longest list of each kind in a program. Working space gets that much room in advance, so
/// that even a first run allocates none.
struct Extents {
  explicit Extents(const plan::ProgramT& program);

  std::size_t slots = 0;
  std::size_t assignments = 0;
  std::size_t buffers = 0;
  std::size_t arenas = 0;
  std::size_t heaps = 0;
  std::size_t allocations = 0;
  std::size_t operands = 0;
  std::size_t kernel_sizes = 0;
  std::size_t result_rank = 0;
};

}  // namespace tenon
