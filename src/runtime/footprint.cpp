#include "runtime/footprint.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

/// `total` includes `most`, `times` over.
void raise(int64_t& most, int64_t bytes, int64_t& total, int64_t times = 1) {
  if (bytes <= most) return;
  total = checked_add(total, checked_mul(bytes - most, times));
  most = bytes;
}

int64_t aligned(int64_t bytes) { return round_up(bytes, buffer_alignment); }

}  // namespace

Footprint::VariantFacts::VariantFacts(const plan::VariantT& variant)
    : group(variant.heap_count), group_size(variant.heap_count) {
  std::iota(group.begin(), group.end(), 0);
  const auto group_of = [&](int buffer) { return group[variant.buffers[buffer].where()]; };
  for_each_block(*variant.body, [&](const plan::BlockT& block) {
    for (const auto& step : block.steps) {
      is_pinned |= step->kernel && step->kernel->collective &&
                   step->kernel->collective->binding == plan::AddressBinding::Persistent;
      if (!step->loop) continue;
      for (const plan::Pair& pair : step->loop->swaps)
        std::ranges::replace(group, group_of(pair.first()), group_of(pair.second()));
    }
  });
  for (const int64_t number : group) ++group_size[number];
}

Footprint::Footprint(const plan::ProgramT& program, const Extents& extents, const Device& device)
    : program_(program),
      device_(device),
      fixed_(extents.arenas),
      arenas_(extents.arenas),
      heaps_(extents.heaps),
      outputs_(program.outputs.size()),
      next_states_(program.inputs.size()) {
  for (const auto& variant : program.variants) facts_.emplace_back(*variant);
}

void Footprint::start(std::size_t variant) {
  variant_ = variant;
  for (auto* list : {&fixed_, &arenas_, &heaps_, &outputs_, &next_states_})
    std::ranges::fill(*list, 0);
  scratch_ = 0;
  needed_ = {};
}

void Footprint::note_block(const plan::BlockT& block, int64_t bytes) {
  raise(fixed_[block.arena], aligned(block.fixed_bytes),
        is_pinned() ? needed_.pinned_bytes : needed_.arena_bytes);
  raise(arenas_[block.arena], aligned(bytes), needed_.arena_bytes);
}

void Footprint::note_buffer(int buffer, int64_t bytes) {
  const plan::Buffer& entry = program_.variants[variant_]->buffers[buffer];
  if (entry.kind() == plan::BufferKind::Output) return note_output(entry.where(), bytes);
  if (entry.kind() == plan::BufferKind::NextState)
    return raise(next_states_[entry.where()], bytes, needed_.state_bytes);
  const VariantFacts& facts = facts_[variant_];
  const int64_t group = facts.group[entry.where()];
  raise(heaps_[group], aligned(bytes), needed_.arena_bytes, facts.group_size[group]);
}

void Footprint::note_output(std::size_t output, int64_t bytes) {
  raise(outputs_[output], bytes, needed_.output_bytes);
}

void Footprint::note_scratch(int64_t bytes_for_a_thread) {
  raise(scratch_, device_.scratch_for(bytes_for_a_thread), needed_.arena_bytes);
}

int64_t Footprint::heap_bytes(std::size_t heap) const {
  const std::vector<int64_t>& group = facts_[variant_].group;
  return heap < group.size() ? heaps_[group[heap]] : 0;
}

MemoryNeeded Footprint::needed() const {
  MemoryNeeded needed = needed_;
  // An arena may start anywhere in a cache line.
  if (needed.arena_bytes > 0)
    needed.arena_bytes = checked_add(needed.arena_bytes, buffer_alignment);
  needed.state_bytes = checked_add(needed.state_bytes, state_bytes_);
  // So that `total_bytes` cannot overflow.
  checked_add(checked_add(needed.arena_bytes, needed.pinned_bytes),
              checked_add(needed.output_bytes, needed.state_bytes));
  return needed;
}

void Footprint::require_at_most(int64_t limit) const {
  const MemoryNeeded all = needed();
  if (all.total_bytes() <= limit) return;
  fail("the run needs {}{} bytes (arena {}, outputs {}, state {}), but the memory limit is {}",
       all.depends_on_data ? "at least " : "", all.total_bytes(),
       all.arena_bytes + all.pinned_bytes, all.output_bytes, all.state_bytes, limit);
}

}  // namespace tenon
