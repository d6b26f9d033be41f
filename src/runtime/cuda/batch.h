// Launches that the driver has yet to hear of. They are neighbours in one block of the plan, with
// no step between them that the host performs.
#pragma once

#include <vector>

#include "runtime/cuda/handles.h"
#include "runtime/device.h"

namespace tenon::cuda {

struct Batch {
  struct Entry {
    const plan::KernelStepT* step;
    std::int64_t tiles;
    /// Where its record starts, in words.
    std::size_t record;
  };
  /// A profile's event, and how many entries come before it.
  struct Mark {
    std::size_t entries;
    EventHandle event;
  };

  /// `status` is where the kernel reports a failure.
  void add(const Launch& launch, const std::int32_t* status);
  bool empty() const { return entries.empty() && marks.empty(); }
  void clear() noexcept;

  /// Of the first entry, among its block's steps.
  int position = 0;
  std::vector<Entry> entries;
  /// As cuda_abi.h describes them. A step's record lies at the same place in every run.
  std::vector<std::int64_t> records;
  std::vector<Mark> marks;
};

}  // namespace tenon::cuda
