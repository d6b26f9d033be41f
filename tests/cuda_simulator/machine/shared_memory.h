// A block's shared memory, which knows for each byte who last wrote and read it, and when. Two
// threads race if they touch one byte, one of them writes, and no barrier lies between.
#pragma once

#include <array>
#include <vector>

#include "fault.h"

namespace simulator {

class SharedMemory {
 public:
  /// Forgets everything, for the next block.
  void reset(u64 bytes);
  u64 size() const { return data_.size(); }
  u8* at(u32 address) { return data_.data() + address; }

  void pass_barrier();
  /// `bar.warp.sync`, among the threads `first_thread + lane`.
  void pass_warp_barrier(int first_thread, u32 lanes);

  template <u32 Bytes>
  void read(int thread, u32 address);
  void write(int thread, u32 address, u32 bytes);
  void update_atomically(int thread, u32 address, u32 bytes);
  /// Until `deliver`, any access to these bytes is a fault.
  void start_copy(int thread, u32 address, u32 bytes);
  void deliver(int thread, u32 address, u32 bytes);

 private:
  /// From the top: the time, in barriers passed; two flags; and the thread.
  using Stamp = u32;
  static constexpr Stamp thread_bits = 0x3ff, warp_bits = 0x3e0, tick = 1 << 12;
  /// Of a read: others have read since the last barrier, in this warp or in another.
  static constexpr Stamp other_lanes = 1 << 10, other_warps = 1 << 11;
  /// Of a write.
  static constexpr Stamp atomic = 1 << 10, unwritten = ~0U, in_flight = ~1U;

  bool is_before(Stamp earlier, int thread) const;
  void check_read(int thread, u32 address, u32 bytes) const;
  void check_readers(int thread, u32 address) const;
  void advance();

  std::vector<u8> data_;
  std::vector<Stamp> writes_, reads_;
  Stamp now_ = 0, last_barrier_ = 0;
  std::array<Stamp, 1024> last_warp_barrier_ = {};
};

/// Most of a product's time goes here, so it is written without branches, to be vectorised.
template <u32 Bytes>
void SharedMemory::read(int thread, u32 address) {
  const Stamp barrier = last_barrier_, warp_barrier = last_warp_barrier_[thread],
              me = now_ | thread;
  const Stamp* __restrict writes = writes_.data() + address;
  Stamp* __restrict reads = reads_.data() + address;
  const auto all_if = [](bool condition) { return condition ? ~0U : 0U; };
  u32 is_recent = 0;
  for (u32 byte = 0; byte < Bytes; ++byte) {
    is_recent |= all_if(writes[byte] >= barrier);
    const Stamp last = reads[byte], differs = last ^ me;
    const Stamp warps = (last | all_if((differs & warp_bits) != 0)) & all_if(last >= barrier);
    const Stamp lanes =
        (last | all_if((differs & thread_bits) != 0)) & all_if(last >= warp_barrier);
    reads[byte] = me | (warps & other_warps) | (lanes & other_lanes);
  }
  if (is_recent != 0) check_read(thread, address, Bytes);
}

}  // namespace simulator
