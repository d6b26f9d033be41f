#include "codegen/register_tile.h"

namespace tenon {

RegisterTile::RegisterTile(KernelBuilder& builder, TileShape shape, DType dtype) : shape_(shape) {
  const Val zero = splat(builder.number(0, dtype), shape.lanes);
  for (int i = 0; i < shape.rows * shape.vectors; ++i) sums_.emplace_back(zero);
}

void RegisterTile::accumulate(const std::function<Val(int)>& left,
                              const std::function<Val(int)>& right) const {
  std::vector<Val> vectors;
  vectors.reserve(shape_.vectors);
  for (int vector = 0; vector < shape_.vectors; ++vector) vectors.push_back(right(vector));
  for (int row = 0; row < shape_.rows; ++row) {
    const Val element = splat(left(row), shape_.lanes);
    for (int vector = 0; vector < shape_.vectors; ++vector) {
      at(row, vector).set(fma(element, vectors[vector], at(row, vector)));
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
