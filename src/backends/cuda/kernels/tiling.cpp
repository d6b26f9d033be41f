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
  t.slice_bytes = std::max(least_slice_bytes, t.warps_deep * WarpProduct::depth_bytes);
  while (t.slice_bytes < std::min<double>(most_slice_bytes, depth_bytes) &&
         2 * t.slice_bytes * (rows + columns) <= good_stage_bytes)
    t.slice_bytes *= 2;
  t.stages = std::min(max_shared_bytes / t.stage_bytes(), most_stages);
  return t;
}

/// A fit to timings on an H100, good only for comparing tilings.
double microseconds(const Tiling& t, const Tiling::Problem& problem, const CudaTarget& gpu) {
  // Of one multiprocessor, in a microsecond.
  constexpr double bytes_loaded_alone = 90e3;
  constexpr double bytes_loaded_beside_all = 70e3;  // more time, in proportion to the others
  constexpr double sums_shared = 14e3;
  const double products = problem.has_tensor_cores ? 8e6 / problem.operand_bytes : 140e3;
  constexpr double time_of_a_tile = 0.3;
  constexpr double time_of_a_cluster = 0.6;

  const double blocks = problem.groups * std::ceil(problem.rows / t.rows) *
                        std::ceil(problem.columns / t.columns) * t.blocks_deep;
  // Large clusters do not divide the groups of multiprocessors evenly.
  const double wave = gpu.multiprocessors * (t.blocks_deep > 2 ? 0.9 : 1);
  const double depth_bytes = t.slice_bytes * std::ceil(problem.depth * problem.operand_bytes /
                                                       t.slice_bytes / t.blocks_deep);
  const double bytes = depth_bytes * (t.rows + t.columns);
  const double area = t.rows * t.columns;
  const double of_a_block = time_of_a_tile + bytes / bytes_loaded_alone +
                            area * depth_bytes / problem.operand_bytes / products +
                            area * (t.warps_deep + (t.blocks_deep > 1 ? 1 : 0)) / sums_shared;
  return std::ceil(blocks / wave) * of_a_block +
         blocks / gpu.multiprocessors * bytes / bytes_loaded_beside_all +
         (t.blocks_deep > 1 ? time_of_a_cluster : 0);
}

}  // namespace

Tiling Tiling::best_for(const Problem& problem, const CudaTarget& gpu) {
  std::vector<Tiling> fitting;
  for (const int rows : {16, 32, 64, 128}) {
    for (const int columns : {32, 64, 128}) {
      for (int deep = 1; deep <= problem.most_blocks_deep; deep *= 2) {
        Tiling t = of_shape(rows, columns, problem);
        t.blocks_deep = deep;
        if (t.warp_rows() * warp_columns / warp_size <= problem.most_sums &&
            t.warps_deep * rows * t.sums_pitch() * problem.sum_bytes <= max_shared_bytes)
          fitting.push_back(t);
      }
    }
  }
  return std::ranges::min(fitting, {},
                          [&](const Tiling& t) { return microseconds(t, problem, gpu); });
}

}  // namespace tenon
