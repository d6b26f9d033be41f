// Memory that is kept for reuse, since the driver's own allocator is slow and freeing stalls the
// GPU.
#pragma once

#include <functional>
#include <map>

#include "runtime/cuda/handles.h"

namespace tenon::cuda {

/// One thread at a time takes blocks, and any thread may drop them. Blocks keep the pool alive.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  /// When a block that was dropped may be taken again.
  enum class Reuse : std::uint8_t {
    /// For blocks that one queue alone uses, whose order keeps the old user ahead of the new.
    AtOnce,
    /// For blocks that the caller gets. A stream of which Tenon knows nothing may be reading one
    /// as it is dropped, so it rests until the whole GPU has been waited for. Enough of them are
    /// allocated to make that rare.
    AfterDrain,
  };

  Pool(const Gpu& gpu, MemoryKind kind, Reuse reuse) : gpu_(gpu), kind_(kind), reuse_(reuse) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// Uninitialised. `make_room` is called before it gives up for lack of memory.
  std::shared_ptr<std::byte> take(std::int64_t bytes, const std::function<void()>& make_room);

  // These free blocks, so all the work that uses one must have been given to the driver.

  /// Frees idle blocks if they have come to hold much.
  void end_run();
  void free_idle();

 private:
  struct Shelf {
    std::multimap<std::int64_t, OwnedMemory> blocks;  // by size
    std::int64_t bytes = 0;
  };

  OwnedMemory take_idle(std::int64_t bytes);
  void drop(OwnedMemory block, std::int64_t bytes);
  void wake_resting();
  void free_down_to(std::int64_t bytes);

  const Gpu& gpu_;
  MemoryKind kind_;
  Reuse reuse_;
  int runs_since_drain_ = 0;
  std::mutex mutex_;  // for the shelves, and never held during a call of the driver
  Shelf ready_;
  Shelf resting_;
};

}  // namespace tenon::cuda
