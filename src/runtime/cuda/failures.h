// The status words through which kernels fail. They lie in pinned memory, so that the host reads
// them with no copy. Each launch that can fail has one of its own until it has been waited for.
#pragma once

#include <vector>

#include "runtime/cuda/handles.h"
#include "runtime/device.h"

namespace tenon::cuda {

class Failures {
 public:
  explicit Failures(const Gpu& gpu);

  /// There must be room for one more.
  const std::int32_t* status_for(const Launch& launch) {
    if (launch.step.errors.empty() || launch.tiles == 0) return words_ + capacity;
    unchecked_.push_back(&launch.step);
    return words_ + unchecked_.size() - 1;
  }
  bool is_full() const { return unchecked_.size() == capacity; }
  bool are_possible() const { return !unchecked_.empty(); }

  // These come after the launches have been waited for.

  /// The error of the earliest step that failed, which may have caused the others.
  void raise_first();
  void forget() noexcept;

 private:
  /// One more word serves all the launches that cannot fail, and together they fill a page.
  static constexpr std::size_t capacity = 1023;

  OwnedMemory memory_;
  std::int32_t* words_;
  std::vector<const plan::KernelStepT*> unchecked_;  // by word
};

}  // namespace tenon::cuda
