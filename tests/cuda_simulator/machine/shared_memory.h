// A block's shared memory, which knows who last wrote and read each part, and when. Two threads
// race if they touch one byte, one of them writes, and no barrier lies between. Between blocks,
// that barrier must be the cluster's.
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

  /// The two halves of the cluster's barrier. Any arrival puts the block's earlier reads before
  /// what follows the wait, but only one that `releases` does so for its writes.
  void arrive(bool releases);
  void pass_cluster_wait();
  u32 arrivals() const { return released_.size() - 1; }
  u32 waits() const { return waits_; }
  void exit();
  bool has_exited() const { return has_exited_; }

  void read(const SharedAccess& access);
  /// By threads of the block that owns `reader`.
  void read_from(const SharedMemory& reader, const SharedAccess& access);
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
  void check_written(int thread, u32 cell, const char* verb) const;
  void check_writer(int thread, u32 cell, const char* verb) const;
  void check_overwrite(int thread, u32 cell) const;
  void check_readers(int thread, u32 cell) const;
  void advance();

  std::vector<u8> data_;
  /// A cell has the stamps of 2^shift bytes. To save time, it is as large as the smallest access
  /// yet.
  int shift_ = 4;
  std::vector<Stamp> writes_, reads_;
  Stamp now_ = 0;
  /// The writes and the reads that are older than these come before all that the block does now.
  Stamp write_barrier_ = 0, read_barrier_ = 0;
  std::array<Stamp, 1024> last_warp_barrier_ = {};

  Stamp last_arrival_ = 0;
  /// A block that has passed n waits sees the writes that are older than element n.
  std::vector<Stamp> released_;
  u32 waits_ = 0;
  /// How many waits put other blocks' reads in the past: of each cell, and of all cells. The vector
  /// is empty until there is such a read.
  std::vector<u32> waits_to_write_;
  u32 waits_to_exit_ = 0;
  bool has_exited_ = false;
};

}  // namespace simulator
