#include "runtime/workspace.h"

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {

LentArena::LentArena(Device& device, const Extents& extents)
    : device_(device),
      workspace_(*this, extents),
      fixed_(storages_in(*this, extents.arenas)),
      scratch_(*this) {}

void LentArena::open(std::span<std::byte> arena, const Footprint& footprint) {
  if (!device_.location.is_host()) fail("an arena is for a model that runs on the CPU");
  const MemoryNeeded needed = footprint.needed();
  if (std::ssize(arena) < needed.arena_bytes) {
    fail("the arena is too small: it has {} bytes, and the run needs {}{}", arena.size(),
         needed.depends_on_data ? "at least " : "", needed.arena_bytes);
  }
  const std::size_t padding = -reinterpret_cast<std::uintptr_t>(arena.data()) % buffer_alignment;
  free_ = arena.subspan(std::min(padding, arena.size()));
  for (std::size_t i = 0; i < fixed_.size(); ++i) {
    if (!footprint.is_pinned()) fixed_[i].reserve(footprint.fixed_bytes(i));
    workspace_.arenas[i].reserve(footprint.arena_bytes(i));
  }
  for (std::size_t i = 0; i < workspace_.heaps.size(); ++i)
    workspace_.heaps[i].reserve(footprint.heap_bytes(i));
  scratch_.reserve(footprint.scratch_bytes());
  device_.use_scratch(scratch_);
}

void LentArena::close() {
  for (auto* blocks : {&fixed_, &workspace_.arenas, &workspace_.heaps})
    std::ranges::for_each(*blocks, &Storage::release);
  scratch_.release();
}

std::shared_ptr<std::byte> LentArena::allocate(int64_t bytes) {
  if (bytes > std::ssize(free_)) return device_.allocate(bytes);
  std::byte* start = free_.data();
  free_ = free_.subspan(bytes);
  return {std::shared_ptr<void>(), start};  // it has no owner, and so no count to allocate
}

int64_t LentArena::granule() const { return buffer_alignment; }

}  // namespace tenon
