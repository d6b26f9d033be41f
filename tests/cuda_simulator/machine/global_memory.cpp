#include "machine/global_memory.h"

#include <sys/mman.h>

#include <algorithm>

namespace simulator {
namespace {

void* map_pages(u64 bytes, int protection) {
  void* start =
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail(Status::OutOfMemory, "the host cannot map ", bytes, " bytes");
  return start;
}

/// With a gap behind it, and no better aligned than the driver promises.
u64 new_device_address(u64 bytes) {
  constexpr u64 gap = 1 << 20, alignment = 256;
  return reinterpret_cast<u64>(map_pages(bytes + gap, PROT_NONE)) + alignment;
}

/// Calls `visit(address, bits)` for the part of each granule that the range covers.
template <class Visit>
void for_granules(u64 start, u64 length, Visit visit) {
  for (const u64 end = start + length; start < end;) {
    const u64 first = start % Allocation::granule;
    const u64 count = std::min(Allocation::granule - first, end - start);
    visit(start, static_cast<u16>(((1U << count) - 1) << first));
    start += count;
  }
}

}  // namespace

std::string hex(u64 address) { return (std::ostringstream() << "0x" << std::hex << address).str(); }

Pages::Pages(u64 bytes) : start_(map_pages(bytes, PROT_READ | PROT_WRITE)), bytes_(bytes) {}

Pages::~Pages() { munmap(start_, bytes_); }

Allocation::Allocation(u64 size, bool on_host)
    : bytes(size),
      is_host(on_host),
      data(size),
      written_bits((size / granule + 1) * sizeof(u16)),
      writers((size / granule + 1) * sizeof(u32)) {
  address = on_host ? reinterpret_cast<u64>(data.as<u8>()) : new_device_address(size);
  if (on_host) {  // The host's writes cannot be seen, so this memory starts as NaNs instead.
    std::fill_n(data.as<u8>(), size, 0xff);
    mark_written(address, size);
  }
}

void Allocation::mark_written(u64 start, u64 length) const {
  for_granules(start, length, [&](u64 part, u16 bits) { written(part) |= bits; });
}

void Allocation::require_written(u64 start, u64 length) const {
  for_granules(start, length, [&](u64 part, u16 bits) {
    if ((written(part) & bits) == bits) return;
    fail(Status::LaunchFailed, "read of unwritten global memory at byte ", part - address,
         " of an allocation of ", bytes);
  });
}

void Allocation::copy_marks(u64 start, const Allocation& source, u64 source_start,
                            u64 length) const {
  mark_written(start, length);
  for_granules(source_start, length, [&](u64 part, u16 bits) {
    const u32 missing = bits & ~source.written(part);
    for (u64 byte = 0; missing >> byte != 0; ++byte) {
      const u64 here = start + (part / granule * granule + byte - source_start);
      if ((missing >> byte & 1) != 0) written(here) &= ~(1U << here % granule);
    }
  });
}

const Allocation& GlobalMemory::allocate(u64 bytes, bool on_host) {
  auto allocation = std::make_unique<Allocation>(bytes, on_host);
  if (!on_host) device_bytes_ += bytes;
  const u64 address = allocation->address;
  return *(allocations_[address] = std::move(allocation));
}

void GlobalMemory::free(u64 address, bool on_host) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end() || found->second->is_host != on_host) {
    fail(Status::InvalidValue, "no such allocation starts at ", hex(address));
  }
  if (!on_host) device_bytes_ -= found->second->bytes;
  allocations_.erase(found);
}

const Allocation* GlobalMemory::find(u64 address) const {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const Allocation* allocation = std::prev(after)->second.get();
  return allocation->holds(address, 1) ? allocation : nullptr;
}

const Allocation& GlobalMemory::require(u64 address, u64 bytes, Status status) const {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) {
    fail(status, "out of bounds: no allocation is at ", hex(address));
  }
  const Allocation& nearest = *std::prev(after)->second;
  if (!nearest.holds(address, bytes)) {
    fail(status, "out of bounds: ", bytes, " bytes at ", hex(address), ", byte ",
         address - nearest.address, " of an allocation of ", nearest.bytes);
  }
  return nearest;
}

}  // namespace simulator
