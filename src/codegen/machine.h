// What LLVM and the typed builder need to know of the machine that a kernel is for.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tenon/support/dtype.h"

namespace tenon {

struct Machine {
  std::string architecture;
  /// The extensions that the code may use, by their LLVM names. The loader checks each.
  std::vector<std::string> features;
  /// The processor whose instruction costs LLVM should assume.
  std::string tuning = "generic";
  int vector_bytes = 0;
  int vector_registers = 0;
  /// Whether 64-bit arithmetic takes several instructions.
  bool has_narrow_registers = false;
  /// Whether one instruction rounds any f32 to bf16, denormals included.
  bool rounds_to_bf16 = false;

  bool has(std::string_view feature) const { return std::ranges::count(features, feature) != 0; }
  /// Narrower types are widened to 32 bits in registers.
  int lanes(DType dtype = DType::F32) const {
    return vector_bytes / static_cast<int>(std::max<std::int64_t>(bytes_of(dtype), 4));
  }
};

/// Whether a kernel converts between the types in one step. It holds 16-bit floats as f32.
inline bool converts_directly(DType from, DType to) {
  return from == to || from == DType::F32 || to == DType::F32 ||
         (!half_floats.contains(from) && !half_floats.contains(to));
}

}  // namespace tenon
