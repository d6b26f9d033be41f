// What runs a plan's kernels and holds their memory. Each executor has one of its own.
//
// A device does its copies and launches in the order of the calls, but may do them after the calls
// have returned. So the host calls `wait` before it reads what they write.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "format/plan_generated.h"
#include "tenon/host_kernel.h"
#include "tenon/tensor.h"

namespace tenon {

class Storage;

/// A kernel step, with the addresses and sizes that it has in this run. The lists last only until
/// `Device::launch` returns.
struct Launch {
  const plan::KernelStepT& step;
  /// Among its block's steps.
  int position;
  /// A GPU also hears of a step with none, for the order that it gives. Its lists are empty.
  std::int64_t tiles = 0;
  std::span<void* const> operands;
  std::span<const std::int64_t> sizes;
  /// An estimate of the arithmetic in all the tiles.
  std::int64_t work = 0;
  /// For each thread.
  std::int64_t scratch_bytes = 0;
};

/// A point in a device's work. Only that device knows what the number means.
enum class Event : std::int64_t {};

/// One kind of memory that kernels can reach.
class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  /// Aligned for any kernel, and zeroed unless it is the caller's. It may be dropped as soon as the
  /// launches that use it have been submitted, which any copy does.
  virtual std::shared_ptr<std::byte> allocate(std::int64_t bytes) = 0;
  /// The two ranges do not overlap.
  virtual void copy(std::span<const std::byte> from, std::byte* to) = 0;
  /// It is best allocated in multiples of this.
  virtual std::int64_t granule() const { return 4096; }
};

struct DeviceFacts {
  Location location;
  /// What a kernel needs of an operand's buffer: a power of two.
  std::int64_t alignment;
  /// Whether a run reads weights from the model's file.
  bool reads_file;
};

class Device : public Memory, public DeviceFacts {
 public:
  explicit Device(const DeviceFacts& facts) : DeviceFacts(facts) {}

  using Memory::copy;
  /// Between views of one shape and any strides. Either may be of the host's memory, which is read
  /// before this returns, but may not be written until `wait`.
  virtual void copy(const TensorView& from, const TensorView& to) = 0;
  /// Where kernels find the weight that lies at `offset` in the file's section.
  virtual std::byte* weight_at(std::int64_t offset) const = 0;
  /// What the host can reach too.
  virtual Memory& host_memory() = 0;
  /// Uninitialised memory for an output. The caller may keep it for ever, and drop it on any
  /// thread.
  virtual std::shared_ptr<std::byte> allocate_result(std::int64_t bytes, std::string_view name) = 0;

  /// `Session::set_stream`.
  virtual void set_stream(std::uintptr_t /*stream*/) {}
  /// Every call that allocates, copies, launches or waits lies between these two. With
  /// `has_callers_memory`, the work touches device memory of the caller's, and is ordered on the
  /// caller's stream. After a failure, `leave` drops the work that has not been submitted.
  virtual void enter(bool /*has_callers_memory*/) {}
  virtual void leave() noexcept {}

  /// The scratch of all its threads together.
  virtual std::int64_t scratch_for(std::int64_t /*bytes_for_a_thread*/) const { return 0; }
  /// Until `end_run`, kernels have their scratch there.
  virtual void use_scratch(Storage& /*scratch*/) {}

  /// Takes what launches need, such as threads, until `end_run`.
  virtual void begin_run() = 0;
  /// It also follows a run that failed, even before `begin_run`.
  virtual void end_run() noexcept = 0;
  /// If the kernel fails, this or the next `wait` or `finish` raises the step's error. Launches may
  /// be held back, and may then run side by side as their steps allow.
  virtual void launch(const Launch& launch) = 0;
  /// `HostCall::share`.
  virtual void share_on_host(std::int64_t count, std::int64_t /*cost*/,
                             const HostCall::RangeWork& work) {
    work(0, count);
  }
  /// Starts the launches that are held back. All later work comes after them.
  virtual void submit() {}
  /// Returns when all the work so far is done.
  virtual void wait() {}
  /// The same, except that work which neither can fail nor writes the host's memory may go on.
  virtual void finish() {}

  /// Until `end_run`, a CPU's events tell the times that it predicts for so many threads.
  virtual void rehearse(int /*threads*/) {}
  /// Marks the end of the work so far.
  virtual Event record() = 0;
  /// For events that have been waited for.
  virtual double seconds_between(Event earlier, Event later) const = 0;
};

/// The time from `Device::enter` to `leave`.
class DeviceUse {
 public:
  explicit DeviceUse(Device& device, bool has_callers_memory = false) : device_(device) {
    device.enter(has_callers_memory);
  }
  DeviceUse(const DeviceUse&) = delete;
  DeviceUse& operator=(const DeviceUse&) = delete;
  ~DeviceUse() { device_.leave(); }

 private:
  Device& device_;
};

}  // namespace tenon
