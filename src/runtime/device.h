// What runs a plan's kernels and holds their memory. Each executor has one of its own.
//
// A device does its copies and launches in the order of the calls, but may do them after the calls
// have returned. So the host calls `wait` before it reads what they write.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "format/plan_generated.h"
#include "tenon/tensor.h"

namespace tenon {

/// A kernel step, with the addresses and sizes that it has in this run. The lists last only until
/// `Device::launch` returns.
struct Launch {
  const plan::KernelStepT& step;
  std::span<void* const> operands;
  std::span<const std::int64_t> sizes;
  std::int64_t tiles;
  /// An estimate of the arithmetic in all the tiles.
  std::int64_t work;
  /// For each thread.
  std::int64_t scratch_bytes;
};

/// A point in a device's work. Only that device knows what the number means.
enum class Event : std::int64_t {};

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  /// Zeroed, and aligned for any kernel. The last pointer to it frees it, once the work so far is
  /// done.
  virtual std::shared_ptr<std::byte> allocate(std::int64_t bytes) = 0;
  /// The two ranges may overlap.
  virtual void copy(std::span<const std::byte> from, std::byte* to) = 0;
  /// Between views of one shape and any strides. Either may be of the host's memory.
  virtual void copy(const TensorView& from, const TensorView& to) = 0;

  /// `Session::set_stream`. It means nothing to a device without streams.
  virtual void set_stream(std::uintptr_t /*stream*/) {}

  /// Takes what launches need, such as threads, until `end_run`.
  virtual void begin_run() = 0;
  /// It also follows a run that failed, even before `begin_run`.
  virtual void end_run() noexcept = 0;
  /// If the kernel fails, this or the next `wait` raises the step's error.
  virtual void launch(const Launch& launch) = 0;
  /// Returns when all the work so far is done.
  virtual void wait() = 0;

  /// Marks the end of the work so far.
  virtual Event record() = 0;
  /// For events that have been waited for.
  virtual double seconds_between(Event earlier, Event later) const = 0;
};

}  // namespace tenon
