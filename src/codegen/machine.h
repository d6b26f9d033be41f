// What LLVM and the typed builder need to know of the machine that a kernel is for.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tenon/tensor.h"

namespace tenon {

struct Machine {
  std::string architecture;
  /// The extensions that the code may use, by their LLVM names. The loader checks each.
  std::vector<std::string> features;
  /// The processor whose instruction costs LLVM should assume.
  std::string tuning = "generic";
  int vector_bytes = 0;

  bool has(std::string_view feature) const { return std::ranges::count(features, feature) != 0; }
  /// Narrower types are widened to 32 bits in registers.
  int lanes(DType dtype = DType::F32) const {
    return vector_bytes / static_cast<int>(std::max<std::int64_t>(bytes_of(dtype), 4));
  }
};

}  // namespace tenon
