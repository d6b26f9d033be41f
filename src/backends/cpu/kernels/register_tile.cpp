#include "backends/cpu/kernels/register_tile.h"

#include "support/tensor_data.h"

namespace tenon {

RegisterTile::RegisterTile(KernelBuilder& builder, TileShape shape, MatrixInstruction instruction)
    : shape_(shape), instruction_(std::move(instruction)) {
  const Val zero = splat(builder.number(0, instruction_.sums), shape.lanes);
  for (int i = 0; i < shape.rows * shape.vectors; ++i) sums_.emplace_back(zero);
}

void RegisterTile::accumulate(const std::function<Val(int)>& left,
                              const std::function<Val(int)>& right) const {
  const auto widened = [&](const Val& x) {
    return instruction_.depth > 1 ? x : convert(x, instruction_.sums);
  };
  std::vector<Val> vectors;
  vectors.reserve(shape_.vectors);
  for (int vector = 0; vector < shape_.vectors; ++vector) vectors.push_back(widened(right(vector)));
  for (int row = 0; row < shape_.rows; ++row) {
    const Val element = splat(widened(left(row)), shape_.lanes);
    for (int vector = 0; vector < shape_.vectors; ++vector) {
      at(row, vector).set(instruction_.apply(element, vectors[vector], at(row, vector)));
    }
  }
}

void RegisterTile::accumulate(const std::function<Val(int)>& left, const Ptr& right) const {
  accumulate(
      left, [&](int vector) { return load(right + int64_t{vector} * shape_.lanes, shape_.lanes); });
}

void RegisterTile::load_from(const Ptr& memory, const Val& row_stride) const {
  for (int row = 0; row < shape_.rows; ++row) {
    for (int vector = 0; vector < shape_.vectors; ++vector) {
      at(row, vector).set(load(memory + (row_stride * row + vector * shape_.lanes), shape_.lanes));
    }
  }
}

void RegisterTile::store_to(const Ptr& memory, const Val& row_stride) const {
  for (int row = 0; row < shape_.rows; ++row) {
    for (int vector = 0; vector < shape_.vectors; ++vector) {
      store(memory + (row_stride * row + vector * shape_.lanes), at(row, vector));
    }
  }
}

SlabPrefetch::SlabPrefetch(int64_t row_bytes, const Val& tiles, int64_t usual_tiles,
                           const Size& row_distance)
    : row_bytes_(row_bytes),
      row_distance_(row_distance),
      touches_(ceil_div(row_bytes, buffer_alignment * std::max<int64_t>(usual_tiles, 1))),
      stride_(quotient(tiles * touches_ + (row_bytes - 1), tiles * touches_)) {}

Ptr SlabPrefetch::share(const Ptr& next, const Val& number, const Val& steps) const {
  if (row_distance_ == 0) return next.as(DType::U8) + number * steps * (stride_ * touches_);
  return next.as(DType::U8) + min(number * (touches_ * buffer_alignment), row_bytes_ - 1);
}

void SlabPrefetch::step(const Ptr& share, const Val& k) const {
  for (int64_t i = 0; i < touches_; ++i) {
    prefetch(
        share + (row_distance_ == 0 ? (k * touches_ + i) * stride_
                                    : k * k.builder->size(row_distance_) + i * buffer_alignment),
        CacheLevel::L2);
  }
}

void dispatch_count(const Val& rows, const Size& total, int tallest,
                    const std::function<void(int)>& emit) {
  const Size rest = floor_mod(total, tallest);
  std::vector<int> heights;
  for (int height = tallest; height > 0; --height) {
    const bool occurs =
        height == tallest ? total.range().max >= tallest : !rest.is_constant() || rest == height;
    if (occurs) heights.push_back(height);
  }
  const auto choose = [&](auto& self, std::size_t i) -> void {
    if (i + 1 == heights.size()) return emit(heights[i]);
    rows.builder->if_else(
        equal(rows, heights[i]), [&] { emit(heights[i]); }, [&] { self(self, i + 1); });
  };
  if (!heights.empty()) choose(choose, 0);
}

void for_range_unrolled(const Val& count, int factor, const std::function<void(Val)>& body) {
  KernelBuilder& b = *count.builder;
  const Val whole = quotient(count, b.integer(factor)) * factor;
  b.for_range(b.integer(0), whole, factor, [&](const Val& first) {
    for (int i = 0; i < factor; ++i) body(first + i);
  });
  if (factor > 1) b.for_range(whole, count, 1, body);
}

}  // namespace tenon
