// The driver API: allocations and copies.
#include <cstring>

#include "driver/device.h"

namespace simulator {
namespace {

u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }

/// Copies look their allocations up again when they run, and so notice one that was freed too soon.
const Allocation& reach(Device& device, u64 address, u64 bytes) {
  return device.memory.require(address, bytes, Status::IllegalAddress);
}

/// Whether host memory is pinned.
bool check_host_side(Device& device, Stream& stream, const void* pointer, u64 bytes) {
  if (device.memory.find(address_of(pointer)) == nullptr) {
    if (stream.capture) {
      spoil(*stream.capture, Status::CaptureUnsupported, "a captured copy needs pinned memory");
    }
    return false;
  }
  require(device.memory.require(address_of(pointer), bytes, Status::InvalidValue).is_host,
          "the host's side of a copy is device memory");
  return true;
}

/// Pageable memory is read before the call returns, but the bytes may reach the device later.
void upload(Device& device, u64 target, const void* source, u64 bytes, Stream& stream) {
  if (bytes == 0) return;
  device.memory.require(target, bytes, Status::InvalidValue);
  const bool is_pinned = check_host_side(device, stream, source, bytes);
  const auto* first = static_cast<const u8*>(source);
  std::vector<u8> staged(first, first + (is_pinned ? 0 : bytes));
  device.enqueue(stream, {.action = [=, &device, staged = std::move(staged)] {
                   const Allocation& to = reach(device, target, bytes);
                   const u64 pinned = address_of(source);
                   std::memcpy(to.at(target),
                               is_pinned ? reach(device, pinned, bytes).at(pinned) : staged.data(),
                               bytes);
                   to.mark_written(target, bytes);
                   device.count("uploads");
                   device.count("bytes_uploaded", bytes);
                 }});
}

/// Pageable memory is written before the call returns.
void download(Device& device, void* target, u64 source, u64 bytes, Stream& stream) {
  if (bytes == 0) return;
  device.memory.require(source, bytes, Status::InvalidValue);
  const bool is_pinned = check_host_side(device, stream, target, bytes);
  device.enqueue(stream, {.action = [=, &device] {
                   const Allocation& from = reach(device, source, bytes);
                   from.require_written(source, bytes);
                   if (is_pinned) reach(device, address_of(target), bytes);
                   std::memcpy(target, from.at(source), bytes);
                   device.count("downloads");
                   device.count("bytes_downloaded", bytes);
                 }});
  if (!is_pinned) device.wait(stream.last);
}

void copy(Device& device, u64 target, u64 source, u64 bytes, Stream& stream) {
  if (bytes == 0) return;
  device.memory.require(target, bytes, Status::InvalidValue);
  device.memory.require(source, bytes, Status::InvalidValue);
  require(target + bytes <= source || source + bytes <= target, "the two sides of a copy overlap");
  device.enqueue(stream, {.action = [=, &device] {
                   const Allocation &to = reach(device, target, bytes),
                                    &from = reach(device, source, bytes);
                   std::memcpy(to.at(target), from.at(source), bytes);
                   if (!to.is_host) to.copy_marks(target, from, source, bytes);
                   device.count("device_copies");
                   device.count("bytes_copied", bytes);
                 }});
}

void fill(Device& device, u64 target, u8 value, u64 bytes, Stream& stream) {
  if (bytes == 0) return;
  device.memory.require(target, bytes, Status::InvalidValue);
  device.enqueue(stream, {.action = [=, &device] {
                   const Allocation& to = reach(device, target, bytes);
                   std::memset(to.at(target), value, bytes);
                   to.mark_written(target, bytes);
                   device.count("fills");
                 }});
}

u64 allocate(Device& device, u64 bytes, bool on_host) {
  device.forbid_in_capture(false);
  require(bytes > 0, "an allocation of no bytes");
  const u64 capacity = device.settings.memory;
  if (!on_host && (bytes > capacity || device.memory.device_bytes() + bytes > capacity)) {
    fail(Status::OutOfMemory, "the device has no room for ", bytes, " bytes");
  }
  device.count(on_host ? "host_allocations" : "allocations");
  return device.memory.allocate(bytes, on_host).address;
}

void release(Device& device, u64 address, bool on_host) {
  device.forbid_in_capture(false);
  device.scheduler.finish_all();
  if (address != 0) device.memory.free(address, on_host);
}

void get_pointer_attribute(Device& device, void* value, int attribute, u64 address) {
  const Allocation& allocation = device.memory.require(address, 1, Status::InvalidValue);
  const auto give = [&](auto answer) { std::memcpy(value, &answer, sizeof answer); };
  switch (attribute) {
    case 1: return give(address_of(&device));           // CONTEXT
    case 2: return give(allocation.is_host ? 1U : 2U);  // MEMORY_TYPE
    case 9: return give(0);                             // DEVICE_ORDINAL
    case 11: return give(allocation.address);           // RANGE_START_ADDR
    case 12: return give(allocation.bytes);             // RANGE_SIZE
    default: fail(Status::InvalidValue, "unknown pointer attribute ", attribute);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

DRIVER_API Status cuMemAlloc_v2(u64* address, u64 bytes) {
  return enter([&](Device& device) { *address = allocate(device, bytes, false); });
}

DRIVER_API Status cuMemFree_v2(u64 address) {
  return enter([&](Device& device) { release(device, address, false); });
}

DRIVER_API Status cuMemHostAlloc(u64* address, u64 bytes, unsigned flags) {
  return enter([&](Device& device) {
    require(flags < 8, "unknown flags");
    *address = allocate(device, bytes, true);
  });
}

DRIVER_API Status cuMemFreeHost(void* pointer) {
  return enter([&](Device& device) { release(device, address_of(pointer), true); });
}

DRIVER_API Status cuMemGetInfo_v2(u64* free, u64* total) {
  return enter([&](Device& device) {
    *total = device.settings.memory;
    *free = *total - std::min(*total, device.memory.device_bytes());
  });
}

DRIVER_API Status cuPointerGetAttribute(void* value, int attribute, u64 address) {
  return enter(Needs::Initialisation,
               [&](Device& device) { get_pointer_attribute(device, value, attribute, address); });
}

DRIVER_API Status cuMemcpyHtoDAsync_v2(u64 target, const void* source, u64 bytes, Stream* stream) {
  return enter(
      [&](Device& device) { upload(device, target, source, bytes, device.stream(stream)); });
}

DRIVER_API Status cuMemcpyDtoHAsync_v2(void* target, u64 source, u64 bytes, Stream* stream) {
  return enter(
      [&](Device& device) { download(device, target, source, bytes, device.stream(stream)); });
}

DRIVER_API Status cuMemcpyDtoDAsync_v2(u64 target, u64 source, u64 bytes, Stream* stream) {
  return enter([&](Device& device) { copy(device, target, source, bytes, device.stream(stream)); });
}

DRIVER_API Status cuMemsetD8Async(u64 target, u8 value, u64 bytes, Stream* stream) {
  return enter([&](Device& device) { fill(device, target, value, bytes, device.stream(stream)); });
}

DRIVER_API Status cuMemcpyHtoD_v2(u64 target, const void* source, u64 bytes) {
  return enter([&](Device& device) {
    Stream& stream = device.legacy_stream;
    device.enqueue(stream, {});
    device.wait(stream.last);
    upload(device, target, source, bytes, stream);
    if (device.memory.find(address_of(source)) != nullptr) device.wait(stream.last);
  });
}

DRIVER_API Status cuMemcpyDtoH_v2(void* target, u64 source, u64 bytes) {
  return enter([&](Device& device) {
    download(device, target, source, bytes, device.legacy_stream);
    device.wait(device.legacy_stream.last);
  });
}

// NOLINTEND(readability-identifier-naming)

}  // namespace simulator
