#include "backends/cuda/kernels/tile_source.h"

#include "backends/cuda/kernels/sweep.h"
#include "backends/cuda/kernels/warp.h"
#include "codegen/axes.h"

namespace tenon {

namespace {

void store_inside(const Ptr& to, const Val& values, const Val& is_inside) {
  store(to, select(is_inside, values, values.like(0)));
}

}  // namespace

TileSource::TileSource(Step& step, GpuBuilder& b, const RowProduct& product,
                       const RowProduct::Operand& operand, const Size& group, const Size& row,
                       DType staged)
    : b_(b),
      staged_(staged),
      lanes_(chunk_bytes / static_cast<int>(bytes_of(staged))),
      row_(row),
      depth_(product.depth()),
      has_whole_chunks_(floor_mod(product.run_length, lanes_) == 0) {
  if (has_whole_chunks_) {
    run_ = step.new_axes({product.runs})[0];
    position_ = step.new_axes({product.run_length})[0];
    element_ = operand(group, row, run_, position_);
  } else {
    position_ = step.new_axes({ceil_div(depth_, lanes_) * lanes_})[0];
    const Index at = unflatten(min(position_, depth_ - 1), {product.runs, product.run_length});
    element_ = operand(group, row, at[0], at[1]);
  }
  // A store to 16 bits rounds by itself, and by then the load has arrived.
  const bool is_rounding = element_->kind == ExprKind::Cast && element_.dtype() == staged &&
                           half_floats.contains(staged) &&
                           element_->operands[0].dtype() == DType::F32;
  element_ = is_rounding ? element_->operands[0] : cast(element_, staged);
  is_contiguous_along_rows_ = row != 0 && contiguity(element_, row) > 0;
}

std::pair<Val, Val> TileSource::own_position(const Slice& slice, const Val& first) const {
  // Neighbouring threads read what lies side by side.
  const Val length = b_.integer(is_contiguous_along_rows_ ? slice.rows : slice.chunks_in_a_row());
  const Val outer = quotient(b_.thread(), length) + quotient(first, length);
  const Val inner = b_.thread() & (length - 1);
  return is_contiguous_along_rows_ ? std::pair(inner, outer) : std::pair(outer, inner);
}

Ptr TileSource::place_of(const Slice& slice, const Val& first) const {
  const auto [row, chunk] = own_position(slice, first);
  const Ptr place = slice.to + slice.tiling.offset_of(row, chunk);
  return place.as(staged_).aligned(chunk_bytes);
}

TileSource::Chunk TileSource::chunk_at(const Slice& slice, const Val& first) const {
  const auto [row, in_slice] = own_position(slice, first);
  const Val chunk = slice.number * slice.chunks_in_a_row() + in_slice;
  const Shape extents{count_of(run_), floor_div(extent_of(position_), lanes_)};
  const Val chunks = b_.size(product(extents));
  const std::vector<Val> at = coordinates_of(min(chunk, chunks - 1), extents);
  Scope scope = slice.tile.with_aligned_lanes(position_, at[1] * lanes_, lanes_);
  scope.bind(run_, at[0]);
  scope.bind(row_, min(slice.first_row + row, b_.size(count_of(row_) - 1)));
  Val is_inside = chunk < chunks;
  if (!has_whole_chunks_) is_inside = is_inside & scope(less(Expr(position_), Expr(depth_)));
  return {std::move(scope), is_inside};
}

void TileSource::copy(const Slice& slice) const {
  for (int first = 0; first < slice.chunks(); first += b_.threads()) {
    auto [scope, is_inside] = chunk_at(slice, b_.integer(first));
    const Val is_read = is_inside & scope(element_->operands[1]);
    const Ptr from = scope.address(element_);
    copy_async(b_, place_of(slice, b_.integer(first)), from, is_read);
  }
}

TileSource::Finish TileSource::fetch(const Slice& slice, const Val& takes_part) const {
  struct Fetched {
    Ptr place;
    Var values;
    Var is_inside;
  };
  std::vector<Fetched> fetched;
  for (int first = 0; first < slice.chunks(); first += b_.threads()) {
    fetched.push_back({place_of(slice, b_.integer(first)),
                       Var(splat(b_.number(0, element_.dtype()), lanes_)),
                       Var(b_.integer(0, DType::Bool))});
  }
  b_.if_else(takes_part, [&] {
    for (int64_t i = 0; i < std::ssize(fetched); ++i) {
      auto [scope, is_inside] = chunk_at(slice, b_.integer(i * b_.threads()));
      fetched[i].values.set(scope(element_));
      fetched[i].is_inside.set(is_inside);
    }
  });
  return [this, takes_part, fetched] {
    b_.if_else(takes_part, [&] {
      for (const auto& [place, values, is_inside] : fetched) store_inside(place, values, is_inside);
    });
  };
}

void TileSource::compute(const Slice& slice) const {
  b_.for_range(b_.integer(0), b_.integer(slice.chunks()), b_.threads(), [&](const Val& first) {
    auto [scope, is_inside] = chunk_at(slice, first);
    const Val values = splat(scope(element_), lanes_);
    store_inside(place_of(slice, first), values, is_inside);
  });
}

TileSource::Finish TileSource::start(const Slice& slice, const Val& is_wanted) const {
  Val takes_part = is_wanted;
  if (slice.chunks() < b_.threads()) takes_part = takes_part & (b_.thread() < slice.chunks());

  const Scope lanes = slice.tile.with_aligned_lanes(position_, b_.integer(0), lanes_);
  const bool is_load =
      has_whole_chunks_ && element_->kind == ExprKind::Load && !lanes.varies(element_->operands[1]);
  const bool is_aligned = is_load && lanes.is_aligned_run(element_, chunk_bytes);
  if (is_aligned && element_.dtype() != staged_) return fetch(slice, takes_part);
  b_.if_else(takes_part, [&] { is_aligned ? copy(slice) : compute(slice); });
  return [] {};
}

}  // namespace tenon
