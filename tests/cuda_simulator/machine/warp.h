// The state that an operation sees: its warp, and through it the block and the launch.
#pragma once

#include <bit>
#include <memory>
#include <random>
#include <span>

#include "machine/counters.h"
#include "machine/global_memory.h"
#include "machine/shared_memory.h"
#include "ptx/kernel.h"

namespace simulator {

using Extents = std::array<u32, 3>;

inline u64 volume(const Extents& extents) { return u64{extents[0]} * extents[1] * extents[2]; }

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  Extents grid, block;
  u64 dynamic_shared_bytes;
  std::vector<u8> parameters;
  u32 cluster = 1;  ///< How many blocks, neighbours along x, form one.
};

/// A launch that is under way.
struct Grid {
  const Launch& launch;
  GlobalMemory& memory;
  Counters& counters;
  /// Launches are numbered from 1 in the order in which they run.
  u32 number;
  /// By programmatic dependent launch, those that may run until `griddepcontrol.wait`, in order.
  std::vector<u32> overlapping;
  /// Whether some thread let the next kernel start before it had waited for those.
  bool passes_overlap_on = false;
};

/// Runs the clusters one after another, and their blocks and warps from barrier to barrier, in
/// random orders.
void run_grid(Grid& grid, std::mt19937_64& random);

struct Warp {
  /// What one thread's `cp.async` has yet to deliver.
  struct Copy {
    u32 address, bytes;
    int lane;
    u32 group;
  };

  Grid& grid;
  std::span<SharedMemory> cluster;  ///< That of each block, by its rank.
  SharedMemory& shared;
  int first_thread;
  std::vector<u64> registers;
  std::vector<u8> local;  ///< Lane after lane.

  Mask alive = 0;
  Mask taken = 0;
  Mask waited = 0;  ///< The lanes that are past `griddepcontrol.wait`.
  std::array<Mask, warp_size> members = {};
  std::vector<Copy> copies;
  std::array<u32, warp_size> committed_groups = {};

  template <class T>
  T* lanes(const Op& op, int index) {
    return reinterpret_cast<T*>(reinterpret_cast<u8*>(registers.data()) + op.registers[index]);
  }
};

inline bool has_lane(Mask mask, int lane) { return (mask >> lane & 1) != 0; }

template <class Visit>
void for_lanes(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

/// One instruction's access to memory, of the same size in each lane.
struct Access {
  enum Kind { Read, Write, Atomic, AsyncWrite };
  Kind kind;
  Space space;
  u32 bytes;
  Mask mask;
  const u64* bases;
  s64 offset;
};

using Places = std::array<u8*, warp_size>;

/// Where each lane's bytes lie, once the access has been checked and counted.
Places locate(Warp& warp, const Access& access);

/// Generic addresses of shared and local memory, which no host address can equal.
inline constexpr u64 shared_window = u64{0x5} << 56, local_window = u64{0x6} << 56;
/// Among the addresses of a cluster, the first window of this size shows a thread its own block's
/// shared memory, and those that follow show each block's.
inline constexpr u32 block_window = 1 << 24;

}  // namespace simulator
