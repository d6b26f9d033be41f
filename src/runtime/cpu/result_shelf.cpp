#include "runtime/cpu/result_shelf.h"

#include <algorithm>
#include <utility>

namespace tenon {

std::shared_ptr<std::byte> ResultShelf::take(std::size_t bytes) {
  std::unique_ptr<Mapping> block;
  {
    const std::lock_guard lock(mutex_);
    // The caller may keep it for ever, so it must not be much too large.
    const auto fits = [&](const auto& spare) {
      return bytes <= spare->size() && spare->size() - bytes <= bytes / 4;
    };
    if (const auto found = std::ranges::find_if(blocks_, fits); found != blocks_.end()) {
      block = std::move(*found);
      blocks_.erase(found);
    }
  }
  // With a little to spare, for an output that grows from run to run.
  if (!block) block = std::make_unique<Mapping>(Mapping::anonymous(bytes + bytes / 8));
  taken_ += block->size();
  const auto give_back = [shelf = weak_from_this()](Mapping* dropped) {
    std::unique_ptr<Mapping> owned(dropped);
    if (const std::shared_ptr<ResultShelf> home = shelf.lock()) home->put_back(std::move(owned));
  };
  const std::shared_ptr<Mapping> owner(block.release(), give_back);
  return {owner, owner->data()};
}

void ResultShelf::end_run() {
  if (!std::exchange(is_in_use_, taken_ != 0) && taken_ == 0) return;
  const std::lock_guard lock(mutex_);
  blocks_.clear();
  room_ = std::exchange(taken_, 0);
}

void ResultShelf::put_back(std::unique_ptr<Mapping> block) {
  const std::lock_guard lock(mutex_);
  if (block->size() > room_) return;
  room_ -= block->size();
  blocks_.push_back(std::move(block));
}

}  // namespace tenon
