#include "backends/cuda/kernels/tile_source.h"

#include "backends/cuda/kernels/sweep.h"
#include "backends/cuda/kernels/warp.h"
#include "codegen/axes.h"

namespace tenon {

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

TileSource::Chunk TileSource::chunk_at(const Scope& tile, const Val& row, const Val& chunk) const {
  const Size chunks_in_a_run = floor_div(extent_of(position_), lanes_);
  const Val chunks = b_.size(count_of(run_) * chunks_in_a_run);
  const std::vector<Val> at =
      coordinates_of(min(chunk, chunks - 1), {count_of(run_), chunks_in_a_run});
  Scope scope = tile.with_aligned_lanes(position_, at[1] * lanes_, lanes_);
  scope.bind(run_, at[0]);
  scope.bind(row_, min(row, b_.size(count_of(row_) - 1)));
  Val is_inside = chunk < chunks;
  if (!has_whole_chunks_) is_inside = is_inside & scope(less(Expr(position_), Expr(depth_)));
  return {std::move(scope), is_inside};
}

bool TileSource::can_copy(const Scope& scope) const {
  return has_whole_chunks_ && element_->kind == ExprKind::Load && element_.dtype() == staged_ &&
         scope.is_aligned_run(element_, chunk_bytes) && !scope.varies(element_->operands[1]);
}

TileSource::Finish TileSource::start(const Scope& tile, const Tiling& tiling, const Val& first_row,
                                     int rows, const Val& slice, const Ptr& to) const {
  struct Fetched {
    Ptr place;
    Var values;
    Var is_inside;
  };
  const int chunks_in_a_row = tiling.slice_bytes / chunk_bytes;
  const Val has_slice = slice * (chunks_in_a_row * lanes_) < b_.size(depth_);
  // Only the smallest tiles have fewer chunks than the block has threads.
  const Val takes_part = rows * chunks_in_a_row >= b_.threads()
                             ? has_slice
                             : has_slice & (b_.thread() < rows * chunks_in_a_row);
  const bool copies = can_copy(tile.with_aligned_lanes(position_, b_.integer(0), lanes_));

  std::vector<Fetched> fetched;
  std::vector<std::function<void()>> fetches;
  for (int first = 0; first < rows * chunks_in_a_row; first += b_.threads()) {
    // Neighbouring threads read what lies side by side.
    const int inner = is_contiguous_along_rows_ ? rows : chunks_in_a_row;
    Val row = quotient(b_.thread(), b_.integer(inner)) + first / inner;
    Val column = b_.thread() & (inner - 1);
    if (is_contiguous_along_rows_) std::swap(row, column);
    const Ptr place =
        (to + (row * tiling.row_bytes() + column * chunk_bytes)).as(staged_).aligned(chunk_bytes);
    if (!copies) {
      fetched.push_back({place, Var(splat(b_.number(0, element_.dtype()), lanes_)),
                         Var(splat(b_.integer(0, DType::Bool), lanes_))});
    }
    fetches.emplace_back([&, row, column, place, i = fetches.size()] {
      Chunk chunk = chunk_at(tile, first_row + row, slice * chunks_in_a_row + column);
      if (copies) {
        const Val is_read = chunk.is_inside & chunk.scope(element_->operands[1]);
        return copy_async(b_, place, chunk.scope.address(element_), is_read);
      }
      fetched[i].values.set(chunk.scope(element_));
      fetched[i].is_inside.set(chunk.is_inside);
    });
  }
  b_.if_else(takes_part, [&] {
    for (const auto& fetch : fetches) fetch();
  });
  if (copies) return [] {};
  return [this, takes_part, fetched] {
    b_.if_else(takes_part, [&] {
      for (const auto& [place, values, is_inside] : fetched)
        store(place, select(is_inside, values, values.get().like(0)));
    });
  };
}

}  // namespace tenon
