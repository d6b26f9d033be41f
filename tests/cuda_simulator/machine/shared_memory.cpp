#include "machine/shared_memory.h"

#include <algorithm>

#include "machine/warp.h"

namespace simulator {
namespace {

[[noreturn]] void fail_race(int thread, const char* verb, u32 address, const char* earlier) {
  fail(Status::LaunchFailed, "race in shared memory: thread ", thread, " ", verb, " byte ", address,
       ", which another thread ", earlier, " with no barrier between");
}

[[noreturn]] void fail_cluster_race(int thread, const char* verb, u32 address,
                                    const char* earlier) {
  fail(Status::LaunchFailed, "race in a cluster: thread ", thread, " ", verb, " byte ", address,
       ", which another block ", earlier, ", and no barrier of the cluster orders the two");
}

}  // namespace

void SharedMemory::reset(u64 bytes) {
  data_.assign(bytes, 0xff);
  writes_.assign((bytes >> shift_) + 1, unwritten);
  reads_.assign(writes_.size(), 0);
  waits_to_write_.clear();
  released_ = {0};
  now_ = waits_ = waits_to_exit_ = 0;
  has_exited_ = false;
  pass_barrier();
}

void SharedMemory::split_cells() {
  --shift_;
  for (std::vector<Stamp>* stamps : {&writes_, &reads_, &waits_to_write_}) {
    if (stamps->empty()) continue;
    stamps->resize(2 * stamps->size());
    for (size_t cell = stamps->size() - 1; cell > 0; --cell) (*stamps)[cell] = (*stamps)[cell / 2];
  }
}

template <class Visit>
void SharedMemory::for_cells(const SharedAccess& access, Visit visit) {
  while (access.bytes >> shift_ == 0) split_cells();
  const int shift = shift_;
  const u32 count = access.bytes >> shift;
  for_lanes(access.lanes, [&](int lane) {
    const u32 first = static_cast<u32>(access.addresses[lane]) >> shift;
    for (u32 i = 0; i < count; ++i) visit(access.first_thread + lane, first + i);
  });
}

void SharedMemory::advance() {
  now_ += tick;
  if (now_ + tick == 0) fail(Status::NotSupported, "a block passed a million barriers");
}

void SharedMemory::pass_barrier() {
  advance();
  write_barrier_ = read_barrier_ = now_;
  last_warp_barrier_.fill(now_);
}

void SharedMemory::pass_warp_barrier(int first_thread, u32 lanes) {
  advance();
  for_lanes(lanes, [&](int lane) { last_warp_barrier_[first_thread + lane] = now_; });
}

void SharedMemory::arrive(bool releases) {
  if (arrivals() > waits_) fail(Status::LaunchFailed, "a second arrival comes before the wait");
  advance();
  last_arrival_ = now_;
  released_.push_back(releases ? now_ : released_.back());
}

void SharedMemory::pass_cluster_wait() {
  if (arrivals() == waits_)
    fail(Status::LaunchFailed, "deadlock: a wait with no arrival before it");
  write_barrier_ = std::max(write_barrier_, released_[++waits_]);
  read_barrier_ = std::max(read_barrier_, last_arrival_);
}

void SharedMemory::exit() {
  has_exited_ = true;
  if (waits_ >= waits_to_exit_) return;
  fail(Status::LaunchFailed, "the block has exited while another may still read its shared memory");
}

/// For an access since the last barrier of the block.
bool SharedMemory::is_before(Stamp earlier, int thread) const {
  const int other = earlier & thread_bits;
  if (other == thread) return true;
  return other / warp_size == thread / warp_size &&
         earlier < std::min(last_warp_barrier_[thread], last_warp_barrier_[other]);
}

void SharedMemory::check_written(int thread, u32 cell, const char* verb) const {
  const u32 address = cell << shift_;
  if (writes_[cell] == unwritten) {
    fail(Status::LaunchFailed, "read of unwritten shared memory at byte ", address, " by thread ",
         thread);
  }
  if (writes_[cell] == in_flight) {
    fail(Status::LaunchFailed, "missing wait: thread ", thread, " ", verb, " byte ", address,
         " of shared memory while a cp.async to it is in flight");
  }
}

void SharedMemory::check_writer(int thread, u32 cell, const char* verb) const {
  check_written(thread, cell, verb);
  if (writes_[cell] >= write_barrier_ && !is_before(writes_[cell], thread)) {
    fail_race(thread, verb, cell << shift_, "wrote");
  }
}

void SharedMemory::check_readers(int thread, u32 cell) const {
  if (waits_ < waits_to_exit_ && waits_ < waits_to_write_[cell]) {
    fail_cluster_race(thread, "writes", cell << shift_, "read");
  }
  const Stamp last = reads_[cell];
  const bool had_company = (last & other_warps) != 0 ||
                           ((last & other_lanes) != 0 && last >= last_warp_barrier_[thread]);
  if (last >= read_barrier_ && (had_company || !is_before(last, thread))) {
    fail_race(thread, "writes", cell << shift_, "read");
  }
}

void SharedMemory::check_overwrite(int thread, u32 cell) const {
  if (reads_[cell] >= read_barrier_ || waits_ < waits_to_exit_) check_readers(thread, cell);
  if (writes_[cell] >= write_barrier_ && writes_[cell] != unwritten) {
    check_writer(thread, cell, "writes");
  }
}

void SharedMemory::read(const SharedAccess& access) {
  const Stamp write_barrier = write_barrier_, barrier = read_barrier_, now = now_;
  for_cells(access, [&](int thread, u32 cell) {
    if (writes_[cell] >= write_barrier) check_writer(thread, cell, "reads");
    const Stamp last = reads_[cell], differs = last ^ thread;
    // Once two warps have read it, only a barrier makes it safe to write, whoever else reads.
    if (last >= now && (last & other_warps) != 0) return;
    Stamp stamp = now | thread;
    if (last >= barrier && (differs & (warp_bits | other_warps)) != 0) stamp |= other_warps;
    if (last >= std::max(barrier, last_warp_barrier_[thread]) &&
        (differs & (thread_bits | other_lanes)) != 0) {
      stamp |= other_lanes;
    }
    reads_[cell] = stamp;
  });
}

void SharedMemory::read_from(const SharedMemory& reader, const SharedAccess& access) {
  if (has_exited_)
    fail(Status::LaunchFailed, "read of the shared memory of a block that has exited");
  const u32 waits = reader.arrivals() + 1;
  waits_to_exit_ = std::max(waits_to_exit_, waits);
  waits_to_write_.resize(writes_.size());
  for_cells(access, [&](int thread, u32 cell) {
    check_written(thread, cell, "reads");
    if (writes_[cell] >= released_[reader.waits_]) {
      fail_cluster_race(thread, "reads", cell << shift_, "wrote");
    }
    waits_to_write_[cell] = std::max(waits_to_write_[cell], waits);
  });
}

void SharedMemory::write(const SharedAccess& access) {
  for_cells(access, [&](int thread, u32 cell) {
    check_overwrite(thread, cell);
    writes_[cell] = now_ | thread;
  });
}

void SharedMemory::update_atomically(const SharedAccess& access) {
  for_cells(access, [&](int thread, u32 cell) {
    const bool follows_atomic = writes_[cell] < in_flight && (writes_[cell] & atomic) != 0;
    if (!follows_atomic) check_writer(thread, cell, "updates");
    check_readers(thread, cell);
    writes_[cell] = now_ | atomic | thread;
  });
}

void SharedMemory::start_copy(const SharedAccess& access) {
  for_cells(access, [&](int thread, u32 cell) {
    check_overwrite(thread, cell);
    writes_[cell] = in_flight;
  });
}

void SharedMemory::deliver(int thread, u32 address, u32 bytes) {
  std::fill_n(&writes_[address >> shift_], bytes >> shift_, now_ | thread);
}

}  // namespace simulator
