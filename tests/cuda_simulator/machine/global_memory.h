// Device memory and mapped host memory. A device address points into pages that the host can
// neither read nor write, and is never used twice; the bytes lie elsewhere.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "fault.h"

namespace simulator {

/// Zeroed pages, which take no memory until they are touched.
class Pages {
 public:
  explicit Pages(u64 bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  template <class T>
  T* as() const {
    return static_cast<T*>(start_);
  }

 private:
  void* start_;
  u64 bytes_;
};

struct Allocation {
  /// The size of the widest access. Its alignment keeps any access within one granule.
  static constexpr u64 granule = 16;

  Allocation(u64 size, bool on_host);

  bool holds(u64 start, u64 length) const {
    return start - address < bytes && length <= bytes - (start - address);
  }
  u8* at(u64 start) const { return data.as<u8>() + (start - address); }
  /// A bit for each byte of the granule that has been written.
  u16& written(u64 start) const { return written_bits.as<u16>()[(start - address) / granule]; }
  /// The number of the last launch that wrote to the granule.
  u32& writer(u64 start) const { return writers.as<u32>()[(start - address) / granule]; }

  void mark_written(u64 start, u64 length) const;
  void require_written(u64 start, u64 length) const;
  /// Bytes that are unwritten in the source become so here.
  void copy_marks(u64 start, const Allocation& source, u64 source_start, u64 length) const;

  u64 address;
  u64 bytes;
  bool is_host;
  Pages data, written_bits, writers;
};

class GlobalMemory {
 public:
  const Allocation& allocate(u64 bytes, bool on_host);
  void free(u64 address, bool on_host);

  /// Null unless an allocation holds this byte.
  const Allocation* find(u64 address) const;
  /// Fails with `status` unless one allocation holds all the bytes.
  const Allocation& require(u64 address, u64 bytes, Status status) const;
  u64 device_bytes() const { return device_bytes_; }

 private:
  std::map<u64, std::unique_ptr<Allocation>> allocations_;
  u64 device_bytes_ = 0;
};

std::string hex(u64 address);

}  // namespace simulator
