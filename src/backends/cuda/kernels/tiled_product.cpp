#include "backends/cuda/kernels/tiled_product.h"

#include <utility>

#include "backends/cuda/kernels/cluster.h"
#include "backends/cuda/kernels/sweep.h"
#include "codegen/reductions.h"

namespace tenon {
namespace {

/// A long sum is taken in parts of this depth, so that its error grows far slower than its length.
constexpr int64_t depth_of_a_part = 4 * steps_in_a_part;

/// Narrow integers wrap to the same bits after a wider sum.
DType sum_type_for(DType result) {
  return !is_float(result) && bytes_of(result) < 4 ? DType::I32 : arithmetic_type(result);
}

}  // namespace

TiledProduct::TiledProduct(Step& step, GpuBuilder& b, const RowProduct& product)
    : b_(b),
      product_(product),
      anchor_(*step.anchor()),
      axes_(step.new_axes({product.groups, product.rows, product.columns})),
      result_type_(arithmetic_type(anchor_.output()->dtype())),
      sum_type_(sum_type_for(result_type_)),
      instruction_(
          WarpProduct::find(anchor_.input(0)->dtype(), anchor_.input(1)->dtype(), sum_type_)),
      left_(step, b, product, product.left, axes_[0], axes_[1],
            instruction_ != nullptr ? instruction_->left : sum_type_),
      right_(step, b, product, product.right, axes_[0], axes_[2],
             instruction_ != nullptr ? instruction_->right : sum_type_),
      epilogue_(step.epilogue_at(product.result(axes_[0], axes_[1], axes_[2]))) {}

int TiledProduct::operand_bytes() const {
  return static_cast<int>(bytes_of(instruction_ != nullptr ? instruction_->left : sum_type_));
}

bool TiledProduct::has_long_sums() const {
  return is_long_sum(sum_type_, product_.depth(), depth_of_a_part);
}

Tiling TiledProduct::tiling_for(int64_t rows) const {
  constexpr double unknown_size = 512;
  const auto guess = [&](const Size& size) {
    return size.is_constant() ? size.typical() : std::max(size.typical(), unknown_size);
  };
  const auto sum_bytes = static_cast<int>(bytes_of(sum_type_));
  // A kernel has the registers of its hungriest way, so one with several ways keeps them modest.
  const bool has_room = product_.rows.is_constant() && !has_long_sums() && sum_bytes == 4;
  // All its ways would have to share one size of cluster.
  const bool may_cluster = b_.gpu().has_clusters() && has_room && product_.depth().is_constant();
  return Tiling::best_for(
      {.groups = (product_.groups * anchor_.attributes.size("siblings")).typical(),
       .rows = static_cast<double>(rows),
       .columns = guess(product_.columns),
       .depth = guess(product_.depth()),
       .operand_bytes = operand_bytes(),
       .sum_bytes = sum_bytes,
       .has_tensor_cores = instruction_ != nullptr,
       .most_sums = has_room ? 64 : 32,
       .most_blocks_deep = may_cluster ? most_blocks_in_a_cluster : 1},
      b_.gpu());
}

Shape TiledProduct::grid(const Tiling& tiling) const {
  return {product_.groups, ceil_div(product_.rows, tiling.rows),
          ceil_div(product_.columns, tiling.columns), tiling.blocks_deep};
}

void TiledProduct::emit(const Tiling& tiling) const {
  // The driver would spill to fit a second block, which is worth it only to overlap another kernel.
  if (!b_.gpu().starts_kernels_early()) b_.set_resident_blocks(1);
  b_.set_cluster(tiling.blocks_deep);
  b_.for_each_tile([&](const Val& number) {
    const std::vector<Val> at = coordinates_of(number, grid(tiling));
    const Scope top(b_);
    const Tile tile{tiling, top.with(axes_[0], at[0]), at[1] * tiling.rows, at[2] * tiling.columns,
                    at[3]};
    WarpTile sums(b_, tiling, instruction_, sum_type_);
    sum_slices(tile, sums);
    finish(tile, share_sums(tiling, sums));
    cluster_barrier_after_reads(b_);
  });
}

// While one stage is multiplied, all the others are on their way.
void TiledProduct::sum_slices(const Tile& tile, WarpTile& sums) const {
  const Tiling& t = tile.tiling;
  const int64_t slice_depth = t.slice_bytes / operand_bytes();
  const Size all_slices = ceil_div(product_.depth(), slice_depth);
  const Size slices = ceil_div(all_slices, t.blocks_deep);
  const Val first = tile.rank * b_.size(slices);
  const Val own_slices = floor_mod(all_slices, t.blocks_deep) == 0
                             ? b_.size(slices)
                             : min(b_.size(slices), b_.size(all_slices) - first);
  const int64_t stages_used = std::min<int64_t>(t.stages, slices.range().max);
  const Ptr ring = b_.shared(stages_used * t.stage_bytes(), DType::U8);
  const auto stage_of = [&](const Val& slice) {
    const Val narrow = convert(slice, DType::U32);
    const Val stage = narrow - quotient(narrow, narrow.like(t.stages)) * t.stages;
    return ring + convert(stage, DType::I64) * t.stage_bytes();
  };
  std::vector<TileSource::Finish> unfinished;
  const auto start = [&](const Val& slice) {
    const Ptr stage = stage_of(slice);
    const auto fill = [&](const TileSource& source, const Val& first_row, int rows, const Ptr& to) {
      unfinished.push_back(
          source.start({tile.scope, t, first_row, rows, first + slice, to}, slice < own_slices));
    };
    fill(left_, tile.first_row, t.rows, stage);
    fill(right_, tile.first_column, t.columns, stage + int64_t{t.rows} * t.slice_bytes);
    commit_copies(b_);
  };
  const auto finish_fetches = [&] {
    for (const TileSource::Finish& finish : std::exchange(unfinished, {})) finish();
  };

  const int ahead = t.stages - 1;
  b_.for_range(b_.integer(ahead), [&](const Val& slice) {
    start(slice);
    finish_fetches();
  });
  if (has_long_sums()) sums.prepare_to_set_aside();
  b_.for_range(own_slices, [&](const Val& slice) {
    wait_for_copies(b_, ahead - 1);
    b_.barrier();
    if (known_at_most(slices, ahead)) {
      commit_copies(b_);
    } else {
      start(slice + ahead);
    }
    sums.add_slice(stage_of(slice));
    finish_fetches();
    if (has_long_sums())
      b_.if_rarely(equal((slice + 1) & (depth_of_a_part / slice_depth - 1), 0),
                   [&] { sums.set_aside(); });
  });
  b_.barrier();
}

Val TiledProduct::sum_of_warps(const Tiling& t, const Ptr& place, int lanes) const {
  const int64_t part = int64_t{t.rows} * t.sums_pitch();
  const auto of_warp = [&](int k) {
    return load((place + k * part).aligned(lanes * bytes_of(sum_type_)), lanes);
  };
  Val total = of_warp(0);
  for (int k = 1; k < t.warps_deep; ++k) total = total + of_warp(k);
  return total;
}

// The sums go through shared memory, so that the epilogue reads and writes whole lines.
Ptr TiledProduct::share_sums(const Tiling& t, const WarpTile& sums) const {
  const Ptr parts =
      b_.shared(bytes_of(sum_type_) * t.warps_deep * t.rows * t.sums_pitch(), sum_type_);
  sums.store_sums(parts);
  // Reading another block's memory is slow, so each block first adds up its own warps.
  if (t.blocks_deep > 1 && t.warps_deep > 1) {
    b_.barrier();
    const int lanes = chunk_bytes / static_cast<int>(bytes_of(sum_type_));
    const Shape vectors{t.rows, t.columns / lanes};
    for (int64_t first = 0; first < product(vectors).constant(); first += b_.threads()) {
      const Val own = b_.thread() + first;
      b_.if_else(own < product(vectors).constant(), [&] {
        const std::vector<Val> at = coordinates_of(own, vectors);
        const Ptr place = parts + (at[0] * t.sums_pitch() + at[1] * lanes);
        store(place.aligned(chunk_bytes), sum_of_warps(t, place, lanes));
      });
    }
  }
  cluster_barrier(b_);
  return parts;
}

Val TiledProduct::total_at(const Tiling& t, const Ptr& place, int lanes) const {
  if (t.blocks_deep == 1) return sum_of_warps(t, place, lanes);
  Val total = load_from_block(b_, place, 0, lanes);
  for (int rank = 1; rank < t.blocks_deep; ++rank)
    total = total + load_from_block(b_, place, rank, lanes);
  return total;
}

void TiledProduct::finish(const Tile& tile, const Ptr& sums) const {
  const Tiling& t = tile.tiling;
  const int lanes = lanes_dividing(axes_[2], chunk_bytes / static_cast<int>(bytes_of(sum_type_)));
  const int vectors_in_a_row = t.columns / lanes;
  const int rows_at_once = b_.threads() / vectors_in_a_row;
  const int rows = t.rows / t.blocks_deep;
  const Val own_row = tile.rank * rows + quotient(b_.thread(), b_.integer(vectors_in_a_row));
  const Val own_column = (b_.thread() & (vectors_in_a_row - 1)) * lanes;
  const Val column = tile.first_column + own_column;
  const Val end = min(b_.size(product_.rows) - tile.first_row, (tile.rank + 1) * rows);
  constexpr int most_together = 4;
  const int together = std::clamp(rows / rows_at_once, 1, most_together);

  // All are computed before any is stored, so that their loads overlap.
  const auto finish_rows = [&](const Scope& across, const Val& first) {
    std::vector<Scope> scopes;
    for (int i = 0; i < together; ++i) {
      const Val row = min(own_row + (first + i * rows_at_once), end - 1);
      Scope& scope = scopes.emplace_back(across.with(axes_[1], tile.first_row + row));
      const Val total = total_at(t, sums + (row * t.sums_pitch() + own_column), lanes);
      scope.set_accumulators({convert(total, result_type_)});
      for (const Step::Store& result : epilogue_) scope(result.value);
    }
    for (int i = 0; i < together; ++i) {
      b_.if_else(own_row + (first + i * rows_at_once) < end, [&] {
        for (const auto& [target, value] : epilogue_) scopes[i].store(target, scopes[i](value));
      });
    }
  };
  b_.if_else((column < b_.size(product_.columns)) & (own_row < end), [&] {
    const Scope across = tile.scope.with_aligned_lanes(axes_[2], column, lanes);
    b_.for_range(b_.integer(0), b_.integer(rows), int64_t{together} * rows_at_once,
                 [&](const Val& first) { finish_rows(across, first); });
  });
}

}  // namespace tenon
