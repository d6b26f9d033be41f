// An NVIDIA GPU, as the kernels see it.
#pragma once

#include "codegen/machine.h"
#include "tenon/ir/target.h"

namespace tenon {

inline constexpr int warp_size = 32;
/// The widest access of one thread, and what `cp.async` and a row of `ldmatrix` move.
inline constexpr int chunk_bytes = 16;
/// The most shared memory that every GPU from sm_80 on grants a block.
inline constexpr int max_shared_bytes = 99 << 10;

class CudaTarget final : public Target, public Machine {
 public:
  /// Whether the name is "cuda" or starts with "sm_".
  static bool is_its_name(const std::string& name);
  /// "sm_80" or any later one, or "cuda" for the GPU at hand.
  static CudaTarget named(const std::string& name);

  std::string name;
  /// The generation whose instructions the kernels use: 80 or 90.
  int generation = 0;
  /// How many blocks make one wave, on the largest GPU of that generation.
  int multiprocessors = 0;

  /// Whether a kernel can be launched while the one before it still runs.
  bool starts_kernels_early() const { return generation >= 90; }
  /// Whether blocks can form clusters, and read each other's shared memory.
  bool has_clusters() const { return generation >= 90; }

  std::string kind() const override { return "cuda"; }
  bool has_cast(DType from, DType to) const override;
  bool takes_whole(const Node& node) const override;
  bool has_own_memory() const override { return true; }
  int streams() const override { return 4; }
};

}  // namespace tenon
