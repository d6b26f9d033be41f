#include "backends/cpu/kernels/product/block_prefetch.h"

#include <algorithm>

#include "backends/cpu/ops/block_products.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

/// A few rows take their weights as fast as memory gives them. This many bytes cover its latency.
constexpr int64_t streaming_distance = 6144;

/// What is only in L1 is lost if it is pushed out, so the streams leave room for the rest.
int64_t distance_within(int64_t l1_bytes) {
  constexpr int64_t for_the_rest = 24 << 10;
  constexpr int64_t least_distance = 2048;
  return std::clamp((l1_bytes - for_the_rest) / most_streams, least_distance, streaming_distance);
}

}  // namespace

BlockPrefetch::BlockPrefetch(const Blocking& blocking, const Slab& slab, const Val& units,
                             int64_t unit_bytes, const Val& first_row, int height)
    : is_wanted_(blocking.prefetches_right),
      is_whole_tile_(height == blocking.tile.rows),
      lines_(ceil_div(unit_bytes, buffer_alignment)),
      start_(slab.right.as(DType::U8) + streaming_distance),
      stride_(units.builder->integer(unit_bytes)) {
  if (height == 1) {
    // One row reads each weight once. If those pass the outer caches by, all else that a run needs
    // stays there. Only AMD's cores are known to stream as fast that way.
    if (units.builder->machine().tuning.starts_with("znver")) {
      level_ = CacheLevel::OnlyL1;
      start_ = slab.right.as(DType::U8) + distance_within(blocking.l1_bytes);
    }
    return;
  }
  const auto before = [&](const Val& row) {
    return quotient((row - slab.first_row) * unit_bytes, slab.rows);
  };
  const Val skipped = before(first_row);
  stride_ = before(first_row + height) - skipped;
  start_ = select(equal(slab.rows, height), start_, slab.next.as(DType::U8) + skipped * units);
}

// A whole tile may be one of many, with few lines to fetch and no instruction to spare.
void BlockPrefetch::before_unit(const Val& unit) const {
  if (!is_wanted_ || !is_whole_tile_) return;
  const Ptr first = start_ + unit * stride_;
  unit.builder->for_range(unit.like(0), stride_, buffer_alignment,
                          [&](const Val& offset) { touch(first + offset); });
}

// A short one waits for memory, which serves it best a line or two at a time.
void BlockPrefetch::in_step(const Val& unit, int64_t step) const {
  if (is_whole_tile_) return;
  const Val distance = quotient(stride_, unit.builder->integer(lines_));
  for (int64_t i = step * lines_ / steps_in_a_unit; i < (step + 1) * lines_ / steps_in_a_unit; ++i)
    touch(start_ + unit * stride_ + distance * i);
}

void BlockPrefetch::touch(const Ptr& address) const {
  if (is_wanted_) prefetch(address, level_);
}

}  // namespace tenon
