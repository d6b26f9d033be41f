// A block's shared memory, which knows who last wrote and read each part, and when. Two threads
// race if they touch one byte, one of them writes, and no barrier lies between.
#pragma once

#include <array>
#include <vector>

#include "fault.h"

namespace simulator {

/// A warp's access: thread `first_thread + lane` touches `bytes` at `addresses[lane]`.
struct SharedAccess {
  int first_thread;
  u32 lanes;
  const u64* addresses;
  u32 bytes;
};

class SharedMemory {
 public:
  /// Forgets everything, for the next block.
  void reset(u64 bytes);
  u64 size() const { return data_.size(); }
  u8* at(u32 address) { return data_.data() + address; }

  void pass_barrier();
  /// `bar.warp.sync`, among the threads `first_thread + lane`.
  void pass_warp_barrier(int first_thread, u32 lanes);

  void read(const SharedAccess& access);
  void write(const SharedAccess& access);
  void update_atomically(const SharedAccess& access);
  /// Until `deliver`, any access to these bytes is a fault.
  void start_copy(const SharedAccess& access);
  void deliver(int thread, u32 address, u32 bytes);

 private:
  /// From the top: the time, in barriers passed; two flags; and the thread.
  using Stamp = u32;
  static constexpr Stamp thread_bits = 0x3ff, warp_bits = 0x3e0, tick = 1 << 12;
  /// Of a read: others have read since the last barrier, in this warp or in another.
  static constexpr Stamp other_lanes = 1 << 10, other_warps = 1 << 11;
  /// Of a write.
  static constexpr Stamp atomic = 1 << 10, unwritten = ~0U, in_flight = ~1U;

  /// Calls `visit(thread, cell)`, after it has made the cells no larger than the access.
  template <class Visit>
  void for_cells(const SharedAccess& access, Visit visit);
  void split_cells();
  bool is_before(Stamp earlier, int thread) const;
  void check_writer(int thread, u32 cell, const char* verb) const;
  void check_overwrite(int thread, u32 cell) const;
  void check_readers(int thread, u32 cell) const;
  void advance();

  std::vector<u8> data_;
  /// A cell has the stamps of 2^shift bytes. To save time, it is as large as the smallest access
  /// yet.
  int shift_ = 4;
  std::vector<Stamp> writes_, reads_;
  Stamp now_ = 0, last_barrier_ = 0;
  std::array<Stamp, 1024> last_warp_barrier_ = {};
};

}  // namespace simulator
