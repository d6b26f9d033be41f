#include "backends/cuda/kernels/warp_tile.h"

#include "backends/cuda/kernels/sweep.h"

namespace tenon {
namespace {

constexpr int rows_apart = 8;

std::vector<Var> zeros(GpuBuilder& b, DType dtype, std::size_t count) {
  std::vector<Var> sums;
  sums.reserve(count);
  for (std::size_t i = 0; i < count; ++i) sums.emplace_back(b.number(0, dtype));
  return sums;
}

}  // namespace

WarpTile::WarpTile(GpuBuilder& b, const Tiling& tiling, const WarpProduct* instruction, DType sums)
    : b_(b),
      tiling_(tiling),
      instruction_(instruction),
      dtype_(sums),
      rows_of_a_thread_(tiling.warp_rows() / rows_apart),
      sums_(zeros(b, sums, std::size_t{columns_of_a_thread} * rows_of_a_thread_)) {
  const std::vector<Val> at = coordinates_of(
      b.thread(), {tiling.warps_deep, tiling.warps_down, tiling.warps_across, warp_size});
  part_ = at[0];
  first_row_ = at[1] * tiling.warp_rows();
  first_column_ = at[2] * Tiling::warp_columns;
  lane_ = b.thread() & (warp_size - 1);
}

void WarpTile::add_slice(const Ptr& stage) const {
  const int own_chunks = tiling_.slice_bytes / chunk_bytes / tiling_.warps_deep;
  const Val first = part_ * own_chunks;
  const Ptr left = stage + first_row_ * tiling_.slice_bytes;
  const Ptr right = stage + (first_column_ + tiling_.rows) * tiling_.slice_bytes;
  if (instruction_ == nullptr) {
    return b_.for_range(b_.integer(own_chunks),
                        [&](const Val& i) { multiply_chunk(left, right, first + i); });
  }
  for (int i = 0; i < own_chunks; i += WarpProduct::depth_bytes / chunk_bytes)
    multiply_on_tensor_cores(left, right, first + i);
}

void WarpTile::multiply_on_tensor_cores(const Ptr& left, const Ptr& right, const Val& chunk) const {
  const auto matrices = [&](const Ptr& rows, int64_t first, const Val& row, const Val& half) {
    const Ptr own = rows + tiling_.offset_of(row, chunk + half);
    return load_matrices(b_, own + first * tiling_.slice_bytes, 4);
  };
  std::vector<Val> columns;  // two words for each instruction
  for (int first = 0; first < Tiling::warp_columns; first += 2 * WarpProduct::columns) {
    columns = concatenated(
        columns, matrices(right, first, (lane_ & 7) + (lane_ >> 4) * 8, (lane_ >> 3) & 1));
  }
  for (int i = 0; i < rows_of_a_thread_; i += 2) {
    const std::vector<Val> rows = matrices(left, i * rows_apart, lane_ & 15, lane_ >> 4);
    for (int j = 0; j < columns_of_a_thread; j += 2) {
      const std::array own{sum(i, j), sum(i, j + 1), sum(i + 1, j), sum(i + 1, j + 1)};
      const WarpProduct::Sums next = instruction_->multiply_add(
          b_, rows, std::span(columns).subspan(j, 2), {own[0], own[1], own[2], own[3]});
      for (std::size_t k = 0; k < own.size(); ++k) own[k].set(next[k]);
    }
  }
}

void WarpTile::multiply_chunk(const Ptr& left, const Ptr& right, const Val& chunk) const {
  const int lanes = chunk_bytes / static_cast<int>(bytes_of(dtype_));
  const auto read = [&](const Ptr& rows, int64_t first, const Val& row) {
    const Ptr own = rows + tiling_.offset_of(row, chunk) + first * tiling_.slice_bytes;
    return load(own.as(dtype_).aligned(chunk_bytes), lanes);
  };
  std::vector<Val> rows;
  rows.reserve(rows_of_a_thread_);
  for (int i = 0; i < rows_of_a_thread_; ++i)
    rows.push_back(read(left, i * rows_apart, lane_ >> 2));
  for (int j = 0; j < columns_of_a_thread; ++j) {
    const Val column = read(right, column_offset(j - j % 2), (lane_ & 3) * 2 + j % 2);
    for (int k = 0; k < lanes; ++k) {
      for (int i = 0; i < rows_of_a_thread_; ++i)
        sum(i, j).set(fma(lane(rows[i], b_.integer(k)), lane(column, b_.integer(k)), sum(i, j)));
    }
  }
}

void WarpTile::prepare_to_set_aside() { earlier_sums_ = zeros(b_, dtype_, sums_.size()); }

void WarpTile::set_aside() {
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    earlier_sums_[i].set(earlier_sums_[i] + sums_[i]);
    sums_[i].set(b_.number(0, dtype_));
  }
}

void WarpTile::store_sums(const Ptr& to) const {
  const Val row = part_ * tiling_.rows + first_row_ + (lane_ >> 2);
  const Ptr own = to + (row * tiling_.sums_pitch() + first_column_ + (lane_ & 3) * 2);
  const auto total = [&](int i, int j) -> Val {
    if (earlier_sums_.empty()) return sum(i, j);
    return earlier_sums_[i * columns_of_a_thread + j] + sum(i, j);
  };
  for (int i = 0; i < rows_of_a_thread_; ++i) {
    for (int j = 0; j < columns_of_a_thread; j += 2) {
      const Val pair = with_lane(splat(total(i, j), 2), b_.integer(1), total(i, j + 1));
      const int64_t offset = i * rows_apart * tiling_.sums_pitch() + column_offset(j);
      store((own + offset).aligned(2 * bytes_of(dtype_)), pair);
    }
  }
}

}  // namespace tenon
