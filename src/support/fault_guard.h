// Reading a mapped page that its file no longer has raises SIGBUS, which would end the process.
// `cp` causes that, since it truncates a file before it writes it.
#pragma once

#include <cstddef>
#include <span>

namespace tenon {

/// While one lives, such a read turns all of the mapping into zeros, and the reader goes on. So
/// whoever reads must ask `has_faulted` before it trusts a result.
///
/// The first one installs a handler for SIGBUS, which passes all other faults to the one before.
class FaultGuard {
 public:
  explicit FaultGuard(std::span<std::byte> mapping);
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;
  ~FaultGuard();

  bool has_faulted() const;

  struct Entry;

 private:
  Entry& entry_;
};

}  // namespace tenon
