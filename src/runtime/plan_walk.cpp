#include "runtime/plan_walk.h"

#include <algorithm>

namespace tenon {
namespace {

void raise(std::size_t& most, std::size_t count) { most = std::max(most, count); }

void add_step(Extents& extents, const plan::StepT& step) {
  if (step.kernel) {
    raise(extents.operands, step.kernel->operands.size());
    raise(extents.kernel_sizes, step.kernel->sizes.size());
  } else if (step.loop) {
    raise(extents.assignments, std::max(step.loop->entry.size(), step.loop->body->exit.size()));
  } else if (step.branch) {
    raise(extents.assignments,
          std::max(step.branch->then_region->exit.size(), step.branch->else_region->exit.size()));
  }
}

}  // namespace

Extents::Extents(const plan::ProgramT& program) {
  for (const auto& variant : program.variants) {
    raise(slots, variant->slots.size());
    raise(buffers, variant->buffers.size());
    raise(arenas, variant->arena_count);
    raise(heaps, variant->heap_count);
    for (const auto& result : variant->results) raise(result_rank, result->shape.size());
    for_each_block(*variant->body, [&](const plan::BlockT& block) {
      raise(allocations, block.allocations.size());
      for (const auto& step : block.steps) add_step(*this, *step);
    });
  }
}

}  // namespace tenon
