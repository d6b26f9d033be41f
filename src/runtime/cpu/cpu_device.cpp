#include "runtime/cpu/cpu_device.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <utility>

#include "support/error.h"
#include "support/mapping.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

/// An event is a reading of this clock.
using Clock = Rehearsal::Clock;

/// A microsecond or two of arithmetic, which is what it costs to call a member and move its data.
constexpr int64_t least_work_for_a_member = 50'000;

/// Two lines apart, so that neighbouring threads' scratch is never fetched as a pair.
int64_t scratch_share(int64_t bytes) { return round_up(bytes, 2 * buffer_alignment); }

/// What the members of a team share as they call one kernel.
struct KernelCall {
  KernelFunction kernel;
  KernelArgs args;
  std::byte* scratch;
  int64_t scratch_bytes;
  std::atomic<std::int32_t> status = 0;

  static void run(void* context, int member, int64_t begin, int64_t end) {
    KernelCall& call = *static_cast<KernelCall*>(context);
    const std::int32_t result =
        call.kernel(&call.args, call.scratch + member * call.scratch_bytes, begin, end);
    if (result != 0) call.status.store(result, std::memory_order_relaxed);
  }
};

/// The same for a host kernel's work, which may throw.
struct SharedWork {
  const HostCall::RangeWork& work;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure = nullptr;

  static void run(void* context, int /*member*/, int64_t begin, int64_t end) {
    SharedWork& shared = *static_cast<SharedWork*>(context);
    try {
      shared.work(begin, end);
    } catch (...) {
      if (!shared.has_failed.exchange(true)) shared.failure = std::current_exception();
    }
  }
};

}  // namespace

CpuDevice::CpuDevice(std::byte* code, const Shard& shard, int threads)
    : Device({.alignment = 1, .reads_file = true}), code_(code), shard_(shard), threads_(threads) {}

/// One plain allocation holds the count of owners too. It is much quicker than an aligned one.
std::shared_ptr<std::byte> CpuDevice::allocate_result(int64_t bytes, std::string_view name) try {
  if (bytes >= ResultShelf::least_bytes) return shelf_->take(bytes);
  std::size_t room = checked_add(bytes, buffer_alignment);
  auto block = std::make_shared_for_overwrite<std::byte[]>(room);
  void* start = block.get();
  return {std::move(block),
          static_cast<std::byte*>(std::align(buffer_alignment, bytes, start, room))};
} catch (const std::exception&) {
  fail("out of memory for the {} bytes of output {}", bytes, quote(name));
}

std::shared_ptr<std::byte> CpuDevice::allocate(int64_t bytes) {
  const auto mapping = std::make_shared<Mapping>(Mapping::anonymous(bytes));
  return {mapping, mapping->data()};
}

void CpuDevice::copy(std::span<const std::byte> from, std::byte* to) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

void CpuDevice::copy(const TensorView& from, const TensorView& to) { copy_elements(from, to); }

int64_t CpuDevice::scratch_for(int64_t bytes_for_a_thread) const {
  return checked_mul(scratch_share(bytes_for_a_thread), std::clamp(threads_, 1, max_team_size));
}

void CpuDevice::end_run() noexcept {
  team_.reset();
  rehearsal_.reset();
  // A run in the caller's arena gives nothing back, since that takes a system call.
  if (std::exchange(scratch_, &own_scratch_) == &own_scratch_) own_scratch_.end_run();
  shelf_->end_run();
}

void CpuDevice::launch(const Launch& launch) {
  const int64_t scratch_bytes = scratch_share(launch.scratch_bytes);
  KernelCall call{reinterpret_cast<KernelFunction>(code_ + launch.step.entry_point),
                  {launch.operands.data(), launch.sizes.data(), math_functions_},
                  scratch_->reserve(checked_mul(scratch_bytes, team_->size())),
                  scratch_bytes};
  share(KernelCall::run, &call, launch.tiles, launch.work);
  if (call.status != 0) throw Error(launch.step.errors[call.status - 1]);
}

void CpuDevice::share_on_host(int64_t count, int64_t cost, const HostCall::RangeWork& work) {
  SharedWork shared{work};
  share(SharedWork::run, &shared, count,
        std::min(cost, INT64_MAX / std::max<int64_t>(count, 1)) * count);
  if (shared.failure) std::rethrow_exception(shared.failure);
}

void CpuDevice::share(TileJob::Task task, void* context, int64_t tiles, int64_t work) {
  const int threads = rehearsal_ ? rehearsal_->threads() : team_->size();
  const int64_t useful = std::min(tiles, work / least_work_for_a_member);
  const TileJob job{task, context, tiles,
                    static_cast<int>(std::clamp<int64_t>(useful, 1, threads))};
  rehearsal_ ? rehearsal_->play(job) : team_->share(job);
}

Event CpuDevice::record() {
  const Clock::duration saved = rehearsal_ ? rehearsal_->time_saved() : Clock::duration();
  return Event{(Clock::now() - saved).time_since_epoch().count()};
}

double CpuDevice::seconds_between(Event earlier, Event later) const {
  const Clock::duration ticks(static_cast<int64_t>(later) - static_cast<int64_t>(earlier));
  return std::chrono::duration<double>(ticks).count();
}

}  // namespace tenon
