// Checks and counts each access to memory.
#include <algorithm>

#include "machine/warp.h"

namespace simulator {
namespace {

using Addresses = std::array<u64, warp_size>;

constexpr u64 sector_bytes = 32;

void count_sectors(Counters& counters, const Access& access, const Addresses& addresses) {
  std::array<u64, warp_size> sectors;
  std::array<u32, warp_size> used;
  int count = 0;
  u64 greatest = 0;
  for_lanes(access.mask, [&](int lane) {
    const u64 sector = addresses[lane] / sector_bytes;
    int found = sector > greatest ? -1 : count - 1;
    while (found >= 0 && sectors[found] != sector) --found;
    if (found < 0) {
      found = count++;
      sectors[found] = sector;
      used[found] = 0;
      greatest = std::max(greatest, sector);
    }
    used[found] |= ((1U << access.bytes) - 1) << addresses[lane] % sector_bytes;
  });
  const bool reads = access.kind == Access::Read;
  (reads ? counters.sectors_read : counters.sectors_written) += count;
  for (int i = 0; i < count; ++i) {
    (reads ? counters.bytes_read : counters.bytes_written) += std::popcount(used[i]);
  }
}

/// For a lane that has not waited for the kernels that programmatic launch lets run beside this
/// one.
void check_overlap(const Grid& grid, const Access& access, u32 writer) {
  if (access.kind != Access::Read) {
    fail(Status::LaunchFailed, "missing wait: a write comes before griddepcontrol.wait");
  }
  if (std::ranges::binary_search(grid.overlapping, writer)) {
    fail(Status::LaunchFailed,
         "missing wait: a read of what an earlier kernel writes comes before griddepcontrol.wait");
  }
}

void locate_global(Warp& warp, const Access& access, const Addresses& addresses, Places& places) {
  Grid& grid = warp.grid;
  const Mask exposed = grid.overlapping.empty() ? 0 : ~warp.waited;
  const Allocation* allocation = nullptr;
  for_lanes(access.mask, [&](int lane) {
    const u64 address = addresses[lane];
    if (allocation == nullptr || !allocation->holds(address, access.bytes)) {
      allocation = &grid.memory.require(address, access.bytes, Status::IllegalAddress);
    }
    if (has_lane(exposed, lane)) check_overlap(grid, access, allocation->writer(address));
    const u16 bits = ((1U << access.bytes) - 1) << address % Allocation::granule;
    u16& written = allocation->written(address);
    if (access.kind != Access::Write && (written & bits) != bits) {
      allocation->require_written(address, access.bytes);
    }
    if (access.kind != Access::Read) {
      written |= bits;
      allocation->writer(address) = grid.number;
    }
    places[lane] = allocation->at(address);
  });
  if (!allocation->is_host) return count_sectors(grid.counters, access, addresses);
  (access.kind == Access::Read ? grid.counters.host_bytes_read
                               : grid.counters.host_bytes_written) +=
      access.bytes * std::popcount(access.mask);
}

/// The 32 banks serve 128 bytes in a pass, so wide accesses go by half or quarter warps. Lanes that
/// want the same word share it.
void count_conflicts(Counters& counters, const Access& access, const Addresses& addresses) {
  const int shift = std::countr_zero(std::max(access.bytes, 4U)), together = 128 >> shift;
  ++counters.shared_requests;
  for (int first = 0; first < warp_size; first += together) {
    std::array<std::array<u32, warp_size>, warp_size> wanted;
    std::array<u8, warp_size> counts = {};
    u8 passes = 1;
    for_lanes(access.mask & all_lanes >> (warp_size - together) << first, [&](int lane) {
      const u32 unit = static_cast<u32>(addresses[lane]) >> shift, bank = unit & (together - 1);
      for (int i = 0; i < counts[bank]; ++i) {
        if (wanted[bank][i] == unit) return;
      }
      wanted[bank][counts[bank]++] = unit;
      passes = std::max(passes, counts[bank]);
    });
    counters.bank_conflicts += passes - 1;
  }
}

void require_within(const char* space, u32 address, u32 bytes, u64 size) {
  if (u64{address} + bytes <= size) return;
  fail(Status::IllegalAddress, "out of bounds: ", bytes, " bytes at byte ", address, " of ", size,
       " in ", space, " memory");
}

void locate_shared(Warp& warp, const Access& access, const Addresses& addresses, Places& places) {
  SharedMemory& shared = warp.shared;
  for_lanes(access.mask, [&](int lane) {
    require_within("shared", addresses[lane], access.bytes, shared.size());
    places[lane] = shared.at(addresses[lane]);
  });
  count_conflicts(warp.grid.counters, access, addresses);
  const SharedAccess touch{warp.first_thread, access.mask, addresses.data(), access.bytes};
  if (access.kind == Access::Read) return shared.read(touch);
  if (access.kind == Access::Write) return shared.write(touch);
  if (access.kind == Access::Atomic) return shared.update_atomically(touch);
  shared.start_copy(touch);
  for_lanes(access.mask, [&](int lane) {
    const u32 address = addresses[lane];
    warp.copies.push_back({address, access.bytes, lane, warp.committed_groups[lane]});
  });
}

void locate_in_cluster(Warp& warp, const Access& access, Addresses addresses, Places& places) {
  Access own = access;
  for_lanes(access.mask, [&](int lane) {
    const u64 window = addresses[lane] / block_window;
    if (window > warp.cluster.size()) {
      fail(Status::IllegalAddress, "out of bounds: no block is at ", hex(addresses[lane]));
    }
    addresses[lane] %= block_window;
    SharedMemory& owner = window == 0 ? warp.shared : warp.cluster[window - 1];
    if (&owner == &warp.shared) return;
    own.mask &= ~(1U << lane);
    require_within("shared", addresses[lane], access.bytes, owner.size());
    owner.read_from(warp.shared, {warp.first_thread, 1U << lane, addresses.data(), access.bytes});
    places[lane] = owner.at(addresses[lane]);
  });
  if (own.mask != 0) locate_shared(warp, own, addresses, places);
}

void locate_in(Space space, Warp& warp, const Access& access, const Addresses& addresses,
               Places& places) {
  if (access.mask == 0) return;
  if (space == Space::Shared) return locate_shared(warp, access, addresses, places);
  if (space == Space::Cluster) return locate_in_cluster(warp, access, addresses, places);
  if (space != Space::Local && space != Space::Parameter) {
    return locate_global(warp, access, addresses, places);
  }
  const Launch& launch = warp.grid.launch;
  for_lanes(access.mask, [&](int lane) {
    const u32 address = addresses[lane];
    if (space == Space::Local) {
      require_within("local", address, access.bytes, launch.kernel->local_bytes);
      places[lane] = &warp.local[lane * launch.kernel->local_bytes + address];
    } else {
      require_within("parameter", address, access.bytes, launch.parameters.size());
      places[lane] = const_cast<u8*>(&launch.parameters[address]);
    }
  });
}

}  // namespace

Places locate(Warp& warp, const Access& access) {
  Addresses addresses;
  Mask misaligned = 0;
  for (int lane = 0; lane < warp_size; ++lane) {
    addresses[lane] = access.bases[lane] + access.offset;
    misaligned |= ((static_cast<u32>(addresses[lane]) & (access.bytes - 1)) != 0 ? 1U : 0U) << lane;
  }
  for_lanes(misaligned & access.mask, [&](int lane) {
    fail(Status::MisalignedAddress, "misaligned access of ", access.bytes, " bytes at ",
         hex(addresses[lane]), " by thread ", warp.first_thread + lane);
  });
  Places places;
  if (access.space != Space::Generic) {
    locate_in(access.space, warp, access, addresses, places);
    return places;
  }
  Access shared = access, local = access, global = access;
  shared.mask = local.mask = global.mask = 0;
  for_lanes(access.mask, [&](int lane) {
    const u64 window = addresses[lane] >> 32 << 32;
    (window == shared_window ? shared : window == local_window ? local : global).mask |= 1U << lane;
  });
  locate_in(Space::Shared, warp, shared, addresses, places);
  locate_in(Space::Local, warp, local, addresses, places);
  locate_in(Space::Global, warp, global, addresses, places);
  return places;
}

}  // namespace simulator
