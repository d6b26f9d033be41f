#include "runtime/cuda/pool.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "tenon/support/arithmetic.h"

namespace tenon::cuda {
namespace {

/// A drain leaves the GPU idle for some 20 microseconds, which this many runs hardly feel.
constexpr int runs_between_drains = 16;
/// On each shelf. Work on this much memory takes far longer than a drain.
constexpr int64_t most_idle_bytes = int64_t{128} << 20;

/// Sizes that differ a little share blocks, which are up to a quarter larger than was asked.
int64_t size_class_of(int64_t bytes) {
  constexpr int64_t driver_alignment = 256;
  constexpr int64_t driver_page_bytes = int64_t{2} << 20;
  const auto quarter = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 4);
  return round_up(std::max<int64_t>(bytes, 1),
                  std::clamp(quarter, driver_alignment, driver_page_bytes));
}

}  // namespace

Pool::~Pool() {
  if (!resting_.blocks.empty()) clean_up(gpu_, [&] { gpu_.drain(); });
}

std::shared_ptr<std::byte> Pool::take(int64_t bytes, const std::function<void()>& make_room) {
  bytes = size_class_of(bytes);
  OwnedMemory block = take_idle(bytes);
  if (!block) block = try_new_memory(gpu_, kind_, bytes);
  if (!block) {
    make_room();
    block = new_memory(gpu_, kind_, bytes);
  }
  const Deallocator deallocator = block.get_deleter();
  return {block.release(), [pool = shared_from_this(), deallocator, bytes](std::byte* address) {
            pool->drop({address, deallocator}, bytes);
          }};
}

OwnedMemory Pool::take_idle(int64_t bytes) {
  std::unique_lock lock(mutex_);
  const bool is_drain_due =
      runs_since_drain_ >= runs_between_drains || resting_.bytes >= most_idle_bytes;
  if (is_drain_due && !ready_.blocks.contains(bytes) && resting_.blocks.contains(bytes)) {
    lock.unlock();
    wake_resting();
    lock.lock();
  }
  auto node = ready_.blocks.extract(bytes);
  if (node.empty()) return nullptr;
  ready_.bytes -= bytes;
  return std::move(node.mapped());
}

void Pool::drop(OwnedMemory block, int64_t bytes) {
  if (Driver::is_inherited()) return;  // a thread that is gone may hold the lock
  const std::lock_guard lock(mutex_);
  Shelf& shelf = reuse_ == Reuse::AtOnce ? ready_ : resting_;
  shelf.blocks.emplace(bytes, std::move(block));
  shelf.bytes += bytes;
}

void Pool::wake_resting() {
  std::unique_lock lock(mutex_);
  Shelf rested = std::exchange(resting_, {});  // one that is dropped from now on must wait its turn
  lock.unlock();
  gpu_.drain();
  runs_since_drain_ = 0;
  lock.lock();
  ready_.blocks.merge(rested.blocks);
  ready_.bytes += rested.bytes;
}

void Pool::end_run() {
  runs_since_drain_ = std::min(runs_since_drain_ + 1, runs_between_drains);
  std::unique_lock lock(mutex_);
  // A full resting shelf, and then some, is what a drain leaves ready.
  const bool holds_much = ready_.bytes + resting_.bytes > 2 * most_idle_bytes;
  lock.unlock();
  if (holds_much) free_down_to(most_idle_bytes);
}

void Pool::free_idle() { free_down_to(0); }

/// The largest go first.
void Pool::free_down_to(int64_t bytes) {
  std::vector<OwnedMemory> surplus;
  std::unique_lock lock(mutex_);
  for (Shelf* shelf : {&ready_, &resting_}) {
    while (ready_.bytes + resting_.bytes > bytes && !shelf->blocks.empty()) {
      auto node = shelf->blocks.extract(std::prev(shelf->blocks.end()));
      shelf->bytes -= node.key();
      surplus.push_back(std::move(node.mapped()));
    }
  }
  lock.unlock();
  if (!surplus.empty()) gpu_.drain();
}

}  // namespace tenon::cuda
