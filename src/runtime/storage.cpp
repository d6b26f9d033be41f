#include "runtime/storage.h"

#include <algorithm>

#include "tenon/support/arithmetic.h"

namespace tenon {
namespace {

constexpr int64_t page_bytes = 4096;
/// Below this, mapping the memory again would cost more than it is worth.
constexpr int64_t least_to_release = int64_t{1} << 20;
constexpr int roomy_runs_to_release = 3;

}  // namespace

std::byte* Storage::reserve(int64_t bytes) {
  needed_ = std::max(needed_, bytes);
  if (bytes > std::ssize(memory_.bytes())) {
    memory_ = {};
    memory_ = Mapping::anonymous(round_up(bytes, page_bytes));
  }
  return data();
}

std::byte* Storage::extend(int64_t bytes) {
  needed_ = std::max(needed_, bytes);
  const int64_t capacity = std::ssize(memory_.bytes());
  if (bytes > capacity) {
    Mapping larger = Mapping::anonymous(round_up(std::max(bytes, 2 * capacity), page_bytes));
    std::ranges::copy(memory_.bytes(), larger.data());
    memory_ = std::move(larger);
  }
  return data();
}

void Storage::end_run() {
  const int64_t capacity = std::ssize(memory_.bytes());
  const bool is_roomy = capacity >= least_to_release && needed_ < capacity / 4;
  roomy_runs_ = is_roomy ? roomy_runs_ + 1 : 0;
  if (roomy_runs_ >= roomy_runs_to_release) memory_ = {};
  needed_ = 0;
}

}  // namespace tenon
