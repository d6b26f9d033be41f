// The blocks of memory that hold a run's intermediate values.
#pragma once

#include "runtime/footprint.h"
#include "runtime/storage.h"

namespace tenon {

struct Workspace {
  Workspace(Memory& memory, const Extents& extents)
      : arenas(storages_in(memory, extents.arenas)), heaps(storages_in(memory, extents.heaps)) {}

  std::vector<Storage> arenas;  // by block
  std::vector<Storage> heaps;
};

/// A workspace in the caller's arena, for one run at a time. It hands out the arena from front to
/// back. Only a size that depends on data can pass the end, and then gets the device's own memory.
class LentArena final : private Memory {
 public:
  LentArena(Device& device, const Extents& extents);

  /// Refuses an arena that is too small, and else gives each block the room that is forecast.
  void open(std::span<std::byte> arena, const Footprint& footprint);
  void close();

  Workspace& workspace() { return workspace_; }
  std::vector<Storage>& fixed_arenas() { return fixed_; }

 private:
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override;
  void copy(std::span<const std::byte> from, std::byte* to) override { device_.copy(from, to); }
  std::int64_t granule() const override;

  Device& device_;
  std::span<std::byte> free_;
  Workspace workspace_;
  std::vector<Storage> fixed_;
  Storage scratch_;
};

}  // namespace tenon
