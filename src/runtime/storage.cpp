#include "runtime/storage.h"

#include "runtime/device.h"
#include "tenon/support/arithmetic.h"

namespace tenon {
namespace {

constexpr int roomy_runs_to_release = 3;

}  // namespace

void Storage::replace(int64_t bytes) {
  release();  // first, so that the two blocks never add up
  const int64_t capacity = round_up(bytes, memory_->granule());
  block_ = memory_->allocate(capacity);
  capacity_ = capacity;
}

std::byte* Storage::extend(int64_t bytes) {
  needed_ = std::max(needed_, bytes);
  if (bytes > capacity_) {
    const int64_t capacity = round_up(std::max(bytes, 2 * capacity_), memory_->granule());
    std::shared_ptr<std::byte> larger = memory_->allocate(capacity);
    if (capacity_ > 0) memory_->copy(std::span(data(), capacity_), larger.get());
    block_ = std::move(larger);
    capacity_ = capacity;
  }
  return data();
}

void Storage::consider_releasing() {
  roomy_runs_ = needed_ < capacity_ / 4 ? roomy_runs_ + 1 : 0;
  if (roomy_runs_ >= roomy_runs_to_release) release();
}

void Storage::release() {
  block_.reset();
  capacity_ = 0;
  roomy_runs_ = 0;
}

std::vector<Storage> storages_in(Memory& memory, std::size_t count) {
  std::vector<Storage> storages;
  storages.reserve(count);
  while (storages.size() < count) storages.emplace_back(memory);
  return storages;
}

}  // namespace tenon
