// What the 32 threads of a warp do together, and copies that run while they compute.
#pragma once

#include <array>

#include "backends/cuda/kernels/gpu_builder.h"

namespace tenon {

/// The `x` of the thread whose number differs from this one's in `bits`. Of any type and lanes.
Val shuffle_xor(GpuBuilder& b, const Val& x, int bits);

/// Starts to copy a chunk from global to shared memory, or zeros if `is_inside` is false. `from` is
/// then not read.
void copy_async(GpuBuilder& b, const Ptr& to, const Ptr& from, const Val& is_inside);
/// Closes a group of this thread's copies.
void commit_copies(GpuBuilder& b);
/// Until at most `pending` of the latest groups are unfinished. Other threads see the data only
/// after a barrier.
void wait_for_copies(GpuBuilder& b, int pending);

enum class Transposed : std::uint8_t { No, Yes };
/// Loads 1, 2 or 4 matrices of 8 chunks from shared memory. Thread `8 * m + r` gives the address of
/// row `r` of matrix `m`. Thread `t` gets, of each matrix, the u32 number `t % 4` of row `t / 4`.
std::vector<Val> load_matrices(GpuBuilder& b, const Ptr& row, int count,
                               Transposed transposed = Transposed::No);

/// `mma.sync`: 16 rows by 8 columns, over a depth of two chunks.
///
/// Thread `t` holds the sums of rows `t / 4` and `t / 4 + 8`, each at columns `2 * (t % 4)` and the
/// next. The left operand is the four matrices of `load_matrices`: upper and lower rows of the
/// first chunk, then of the second. The right one is two, whose rows are its columns.
struct WarpProduct {
  static constexpr int rows = 16;
  static constexpr int columns = 8;
  static constexpr int depth_bytes = 2 * chunk_bytes;
  using Sums = std::array<Val, 4>;

  DType left;
  DType right;
  DType sums;
  const char* name;

  /// Null if the tensor cores do not multiply these types.
  static const WarpProduct* find(DType left, DType right, DType sums);
  Sums multiply_add(GpuBuilder& b, std::span<const Val> a, std::span<const Val> b_columns,
                    const Sums& c) const;
};

}  // namespace tenon
