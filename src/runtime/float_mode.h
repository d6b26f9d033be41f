// The floating-point mode in which kernels run, on the host and on the CPU's worker threads.
#pragma once

#include <cstdint>

namespace tenon {

/// Rounding to nearest with denormals kept, whatever the caller had set, until it is destroyed.
class StandardFloatMode {
 public:
  StandardFloatMode();
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode();

 private:
  std::uint64_t saved_;
};

}  // namespace tenon
