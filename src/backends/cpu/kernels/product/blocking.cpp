#include "backends/cpu/kernels/product/blocking.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/reductions.h"

namespace tenon {
namespace {

/// With weights in cache, short blocks keep the left operand in L1 and the stores close together.
constexpr int64_t rows_for_cached_weights = 48;
/// Otherwise each block streams the weights again, which this many rows hide behind their
/// arithmetic.
constexpr int64_t rows_for_streamed_weights = 256;
/// With this many rows, waiting once for weights that then stay in cache costs less than
/// prefetching.
constexpr int64_t rows_to_forget_a_miss = 2048;
/// With a symbolic number of rows, prefetching is sized for this many tiles. More only repeat it.
constexpr int64_t few_tiles = 2;

/// The size of each of the fewest equal parts of at most `limit`.
Size even_part(const Size& total, const Size& limit) {
  return max(ceil_div(total, max(ceil_div(total, limit), 1)), 1);
}

Size slices_in_a_slab(const Product& product, const RightSources& rights, const Size& slice_bytes,
                      const LongSum& long_sum) {
  int64_t bundle = 1;
  int64_t bytes = INT64_MAX;
  for (const auto& right : rights) {
    bundle = std::lcm(bundle, right->bundle());
    bytes = std::min(bytes, right->slab_bytes());
  }
  const Size bundles = max(floor_div(bytes, slice_bytes * bundle), 1);
  if (!long_sum.has_parts() || product.depth.size() > 1)
    return bundle * even_part(floor_div(product.slices(), bundle), bundles);
  // Slabs end where parts do, so a row gives the same bits in a tile as alone.
  const auto most = static_cast<std::uint64_t>(bundle * bundles.constant());
  return std::min(static_cast<int64_t>(std::bit_floor(most)), steps_in_a_part);
}

}  // namespace

Blocking::Blocking(const Product& product, const CpuTarget& cpu,
                   const MatrixInstruction& instruction, const TileShape& tile,
                   const RightSources& rights)
    : instruction(instruction),
      tile(tile),
      l1_bytes(cpu.l1_bytes),
      long_sum(instruction.sums, product.slices() * product.steps_per_slice(), tile_elements()),
      row_tiles(ceil_div(product.row.count(), tile.rows)),
      panels(ceil_div(product.column.count(), tile.width())) {
  const RightSource& right = *rights[0];
  const Size slice_bytes = product.steps_per_slice() * tile.width() * bytes_of(right.lane_type());
  slab = slices_in_a_slab(product, rights, slice_bytes, long_sum);
  slabs = max(ceil_div(product.slices(), slab), 1);

  const double weight_bytes =
      (slice_bytes * product.slices() * panels * std::ssize(rights)).typical();
  const bool is_cached = right.is_stored() && weight_bytes <= static_cast<double>(cpu.l2_bytes) / 2;
  most_tiles = ceil_div(is_cached ? rows_for_cached_weights : rows_for_streamed_weights, tile.rows);
  block_tiles = even_part(row_tiles, most_tiles);
  open_tiles = slab != product.slices() || rights.size() > 1 ? most_tiles : 1;

  const bool has_one_right = std::ranges::all_of(product.right_batch, &Size::is_constant);
  const Size rows_for_a_right = product.row.count() * (has_one_right ? product.matrix.count() : 1);
  const bool misses_little = rows_for_a_right.range().min >= rows_to_forget_a_miss ||
                             (has_one_right && weight_bytes <= static_cast<double>(cpu.l1_bytes));
  prefetches_right = right.gains_by_prefetching() && !(is_cached && misses_little);

  // A left operand that is too large for L2 comes in a tile ahead, if that is one stretch.
  const Expr& left = product.left.element;
  const Size row_length = product.slices() * instruction.depth;
  prefetches_left =
      product.depth.size() == 1 && !product.row.is_single() &&
      product.row.stride_of(left->size) == row_length &&
      !known_at_most(product.row.count() * row_length * bytes_of(left.dtype()), cpu.l2_bytes / 2);
}

int64_t Blocking::usual_tiles() const {
  return row_tiles.is_constant() ? std::min(most_tiles, row_tiles.constant()) : few_tiles;
}

}  // namespace tenon
