#include "machine/shared_memory.h"

#include <algorithm>
#include <utility>

#include "machine/warp.h"

namespace simulator {
namespace {

[[noreturn]] void fail_race(int thread, const char* access, u32 address, const char* earlier) {
  fail(Status::LaunchFailed, "race in shared memory: thread ", thread, " ", access, " byte ",
       address, ", which another thread ", earlier, " with no barrier between");
}

[[noreturn]] void fail_missing_wait(int thread, u32 address) {
  fail(Status::LaunchFailed, "missing wait: thread ", thread, " touches byte ", address,
       " of shared memory while a cp.async to it is in flight");
}

}  // namespace

void SharedMemory::reset(u64 bytes) {
  data_.assign(bytes, 0xff);
  writes_.assign(bytes, unwritten);
  reads_.assign(bytes, 0);
  now_ = 0;
  pass_barrier();
}

void SharedMemory::advance() {
  now_ += tick;
  if (now_ + tick == 0) fail(Status::NotSupported, "a block passed a million barriers");
}

void SharedMemory::pass_barrier() {
  advance();
  last_barrier_ = now_;
  last_warp_barrier_.fill(now_);
}

void SharedMemory::pass_warp_barrier(int first_thread, u32 lanes) {
  advance();
  for_lanes(lanes, [&](int lane) { last_warp_barrier_[first_thread + lane] = now_; });
}

bool SharedMemory::is_before(Stamp earlier, int thread) const {
  const int other = earlier & thread_bits;
  if (earlier < last_barrier_ || other == thread) return true;
  return other / warp_size == thread / warp_size &&
         earlier < std::min(last_warp_barrier_[thread], last_warp_barrier_[other]);
}

void SharedMemory::check_read(int thread, u32 address, u32 bytes) const {
  for (u32 byte = address; byte < address + bytes; ++byte) {
    if (writes_[byte] == unwritten) {
      fail(Status::LaunchFailed, "read of unwritten shared memory at byte ", byte, " by thread ",
           thread);
    }
    if (writes_[byte] == in_flight) fail_missing_wait(thread, byte);
    if (!is_before(writes_[byte], thread)) fail_race(thread, "reads", byte, "wrote");
  }
}

void SharedMemory::check_readers(int thread, u32 address) const {
  const Stamp last = reads_[address];
  if (last < last_barrier_) return;
  const bool had_company = (last & other_warps) != 0 ||
                           ((last & other_lanes) != 0 && last >= last_warp_barrier_[thread]);
  if (had_company || !is_before(last, thread)) fail_race(thread, "writes", address, "read");
}

void SharedMemory::write(int thread, u32 address, u32 bytes) {
  for (u32 byte = address; byte < address + bytes; ++byte) {
    check_readers(thread, byte);
    const Stamp last = std::exchange(writes_[byte], now_ | thread);
    if (last < last_barrier_ || last == unwritten) continue;
    if (last == in_flight) fail_missing_wait(thread, byte);
    if (!is_before(last, thread)) fail_race(thread, "writes", byte, "wrote");
  }
}

void SharedMemory::update_atomically(int thread, u32 address, u32 bytes) {
  for (u32 byte = address; byte < address + bytes; ++byte) {
    if (writes_[byte] >= in_flight || (writes_[byte] & atomic) == 0) check_read(thread, byte, 1);
    check_readers(thread, byte);
    writes_[byte] = now_ | atomic | thread;
  }
}

void SharedMemory::start_copy(int thread, u32 address, u32 bytes) {
  write(thread, address, bytes);
  std::fill_n(&writes_[address], bytes, in_flight);
}

void SharedMemory::deliver(int thread, u32 address, u32 bytes) {
  std::fill_n(&writes_[address], bytes, now_ | thread);
}

}  // namespace simulator
