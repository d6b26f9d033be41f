// How the runtime launches a kernel on an NVIDIA GPU. This is part of the file format.
//
// The code of such a target is a run of PTX modules, each with one kernel and a NUL at its end.
//
// A kernel's only parameter is the address of its record in device memory: a `KernelRecord`, then
// the address of each operand, then each size, all of 8 bytes. Its blocks share out the tiles among
// themselves, so a grid of any size gives the same result. A captured launch therefore stays right
// when addresses and sizes change: only the record is written again.
#pragma once

#include <cstdint>
#include <string_view>

namespace tenon {

/// `Program.architecture`. Its features are "sm_80" and so on, which any later GPU also has.
inline constexpr std::string_view cuda_architecture = "cuda";

/// Every buffer starts at a multiple of this, the size of the widest load.
inline constexpr std::int64_t cuda_buffer_alignment = 16;

struct KernelRecord {
  std::int64_t tiles;
  /// The address of an int32. A thread that fails stores there one more than the number of the
  /// step's error message, and exits. No other thread touches it.
  std::uint64_t status;
};

}  // namespace tenon
