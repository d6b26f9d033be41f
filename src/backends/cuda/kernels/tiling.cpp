#include "backends/cuda/kernels/tiling.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/kernels/warp.h"

namespace tenon {
namespace {

constexpr int warps = GpuBuilder::usual_threads / warp_size;
/// A cache line, so that eight threads copy one row without a bank conflict.
constexpr int least_slice_bytes = 128;
constexpr int most_slice_bytes = 512;
/// With more than three of these in flight, a multiprocessor's path from L2 stays busy.
constexpr int good_stage_bytes = 24 << 10;
constexpr int most_stages = 5;

Tiling of_shape(int rows, int columns, const Tiling::Problem& problem) {
  Tiling t{.rows = rows, .columns = columns, .warps_across = columns / Tiling::warp_columns};
  t.warps_down = std::clamp(rows / 32, 1, warps / t.warps_across);
  t.warps_deep = warps / (t.warps_down * t.warps_across);
  const double depth_bytes = problem.depth * problem.operand_bytes;
  t.slice_bytes = std::max(least_slice_bytes, t.warps_deep * MatrixInstruction::depth_bytes);
  while (t.slice_bytes < std::min<double>(most_slice_bytes, depth_bytes) &&
         2 * t.slice_bytes * (rows + columns) <= good_stage_bytes)
    t.slice_bytes *= 2;
  t.stages = std::min(max_shared_bytes / t.stage_bytes(), most_stages);
  return t;
}

/// A rough count of cycles, good only for comparing tilings.
double cycles(const Tiling& t, const Tiling::Problem& problem, const CudaTarget& gpu) {
  constexpr double l2_bytes_in_a_cycle = 36;  // for one multiprocessor, while all are reading
  constexpr double cycles_of_a_slice = 60;    // for its barrier
  constexpr double cycles_of_a_tile = 900;    // for the first loads, and the epilogue's
  const double products_in_a_cycle = problem.has_tensor_cores ? 2400.0 / problem.operand_bytes : 80;

  const double tiles =
      problem.groups * std::ceil(problem.rows / t.rows) * std::ceil(problem.columns / t.columns);
  const double slices = std::ceil(problem.depth * problem.operand_bytes / t.slice_bytes);
  const double area = t.rows * t.columns;
  const double loading = t.slice_bytes * (t.rows + t.columns) / l2_bytes_in_a_cycle;
  const double computing = area * t.slice_bytes / problem.operand_bytes / products_in_a_cycle;
  const double finishing = area * (t.warps_deep + 2) / 16;
  return std::ceil(tiles / gpu.multiprocessors) *
         (cycles_of_a_tile + slices * (cycles_of_a_slice + std::max(loading, computing)) +
          finishing);
}

}  // namespace

Tiling Tiling::best_for(const Problem& problem, const CudaTarget& gpu) {
  std::vector<Tiling> fitting;
  for (const int rows : {16, 32, 64, 128}) {
    for (const int columns : {32, 64, 128}) {
      const Tiling t = of_shape(rows, columns, problem);
      if (t.warp_rows() * warp_columns / warp_size <= problem.most_sums &&
          t.warps_deep * rows * t.sums_pitch() * problem.sum_bytes <= max_shared_bytes)
        fitting.push_back(t);
    }
  }
  return std::ranges::min(fitting, {}, [&](const Tiling& t) { return cycles(t, problem, gpu); });
}

}  // namespace tenon
