#include "runtime/buffers.h"

#include <algorithm>

#include "runtime/device.h"
#include "support/error.h"
#include "tenon/support/arithmetic.h"

namespace tenon {

namespace {

/// A size that a later check will refuse may be negative.
int64_t bytes_in(const plan::AllocationT& allocation, const Sizes& sizes) {
  return std::max<int64_t>(sizes[allocation.bytes], 0);
}

}  // namespace

int64_t stack_allocations(const plan::BlockT& block, const Sizes& sizes,
                          std::vector<int64_t>& ends) {
  ends.clear();
  int64_t total = 0;
  for (const auto& allocation : block.allocations) {
    int64_t start = 0;
    for (const int below : allocation->above) start = std::max(start, ends[below]);
    ends.push_back(checked_add(start, bytes_in(*allocation, sizes)));
    total = std::max(total, ends.back());
  }
  return total;
}

std::optional<int64_t> grow_capacity(const plan::GrowingT& value, Sizes& sizes) {
  if (sizes[value.needed] <= sizes[value.capacity]) return std::nullopt;
  const int64_t capacity = sizes[value.capacity] = checked_mul(sizes[value.needed], 2);
  return checked_mul(checked_mul(sizes[value.runs], capacity), sizes[value.item_bytes]);
}

Buffers::Buffers(const Shard& shard, const Extents& extents, Device& device, Sizes& sizes,
                 Door& door, States& states)
    : shard_(shard),
      device_(device),
      sizes_(sizes),
      door_(door),
      states_(states),
      own_(device, extents),
      lent_(device, extents),
      host_heaps_(
          storages_in(device.host_memory(), device.location.is_host() ? 0 : extents.heaps)) {
  for (const auto& variant : shard.program->variants) {
    std::vector<std::byte*>& pointers = weights_.emplace_back();
    for (const plan::Buffer& buffer : variant->buffers) {
      const bool is_weight = buffer.kind() == plan::BufferKind::Weight;
      pointers.push_back(is_weight ? device.weight_at(buffer.where()) : nullptr);
    }
    fixed_arenas_.push_back(storages_in(device, variant->arena_count));
  }
  pointers_.reserve(extents.buffers);
  ends_.reserve(extents.allocations);
}

void Buffers::use_arena(std::span<std::byte> arena, const Footprint& footprint) {
  lent_.open(arena, footprint);
  workspace_ = &lent_.workspace();
  lends_fixed_arenas_ = !footprint.is_pinned();
}

void Buffers::enforce(Footprint& footprint, int64_t limit) {
  footprint.require_at_most(limit);
  limited_ = footprint.needed().depends_on_data ? &footprint : nullptr;
  limit_ = limit;
}

void Buffers::bind(std::size_t variant) {
  variant_number_ = variant;
  variant_ = shard_.program->variants[variant].get();
  for (const auto& binding : variant_->bindings) {
    if (shard_.program->inputs[binding->input]->is_state) make_room_in_state(*binding);
  }

  pointers_ = weights_[variant];
  auto pointer = pointers_.begin();
  for (const plan::Buffer& buffer : variant_->buffers) {
    if (buffer.kind() == plan::BufferKind::Input) *pointer = door_.input_data(buffer.where());
    if (buffer.kind() == plan::BufferKind::State) *pointer = states_[buffer.where()].current.data();
    ++pointer;
  }
}

void Buffers::make_room_in_state(const plan::BindingT& binding) {
  const bool grows = binding.growing_axis >= 0;
  states_.make_room(binding.input, binding.growing_axis, grows ? sizes_[binding.needed] : 0);
  if (grows) sizes_[binding.capacity] = states_[binding.input].capacity;
}

void Buffers::lay_out(const plan::BlockT& block) {
  const int64_t total = stack_allocations(block, sizes_, ends_);
  if (limited_ != nullptr) {
    limited_->note_block(block, total);
    limited_->require_at_most(limit_);
  }
  auto& fixed_arenas = lends_fixed_arenas_ ? lent_.fixed_arenas() : fixed_arenas_[variant_number_];
  std::byte* fixed = fixed_arenas[block.arena].reserve(block.fixed_bytes);
  for (const plan::FixedBuffer& entry : block.fixed_buffers)
    pointers_[entry.buffer()] = fixed + entry.offset();

  std::byte* arena = workspace_->arenas[block.arena].reserve(total);
  for (std::size_t i = 0; i < ends_.size(); ++i) {
    const plan::AllocationT& allocation = *block.allocations[i];
    pointers_[allocation.buffer] = arena + ends_[i] - bytes_in(allocation, sizes_);
  }
}

void Buffers::reserve(int buffer, int64_t bytes) {
  if (limited_ != nullptr) {
    limited_->note_buffer(buffer, bytes);
    limited_->require_at_most(limit_);
  }
  const plan::Buffer& entry = variant_->buffers[buffer];
  std::byte*& pointer = pointers_[buffer];
  switch (entry.kind()) {
    case plan::BufferKind::Output: pointer = door_.reserve_output(entry.where(), bytes); break;
    case plan::BufferKind::NextState: pointer = states_[entry.where()].next.extend(bytes); break;
    default: pointer = heap_of(buffer).extend(bytes);
  }
}

Storage& Buffers::heap_of(int buffer) {
  const plan::Buffer& entry = variant_->buffers[buffer];
  return (entry.kind() == plan::BufferKind::Host ? host_heaps_ : workspace_->heaps)[entry.where()];
}

std::byte* Buffers::host_address(const plan::Operand& operand) const {
  const plan::Buffer& entry = variant_->buffers[operand.buffer()];
  if (entry.kind() == plan::BufferKind::Weight)
    return shard_.weight_at(entry.where()) + sizes_[operand.offset()];
  ensure(device_.location.is_host() || entry.kind() == plan::BufferKind::Host,
         "a step on the host has an operand in the GPU's memory");
  return address(operand);
}

void Buffers::make_room(const plan::GrowingT& value) {
  const int64_t old_capacity = sizes_[value.capacity];
  const std::optional<int64_t> bytes = grow_capacity(value, sizes_);
  if (!bytes) return;
  reserve(value.buffer, *bytes);
  const int64_t capacity = sizes_[value.capacity];
  const int64_t item_bytes = sizes_[value.item_bytes];
  std::byte* data = pointers_[value.buffer];
  const int64_t run_bytes = sizes_[value.length] * item_bytes;
  const bool is_on_host = variant_->buffers[value.buffer].kind() == plan::BufferKind::Host;
  Memory& memory = is_on_host ? device_.host_memory() : device_;
  // From the back, so that no run lands on one that has yet to move. The room has at least doubled,
  // so none lands on itself.
  for (int64_t run = sizes_[value.runs] - 1; run > 0 && run_bytes > 0; --run) {
    memory.copy(std::span(data + run * old_capacity * item_bytes, run_bytes),
                data + run * capacity * item_bytes);
  }
}

void Buffers::swap(int first, int second) {
  std::swap(pointers_[first], pointers_[second]);
  std::swap(heap_of(first), heap_of(second));
}

void Buffers::end_run() {
  limited_ = nullptr;
  lends_fixed_arenas_ = false;
  if (std::exchange(workspace_, &own_) != &own_) return lent_.close();
  for (Storage& arena : own_.arenas) arena.end_run();
  for (Storage& heap : own_.heaps) heap.end_run();
  for (Storage& heap : host_heaps_) heap.end_run();
}

}  // namespace tenon
