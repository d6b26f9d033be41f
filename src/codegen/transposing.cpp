#include "codegen/transposing.h"

#include <algorithm>

#include "support/tensor_data.h"

namespace tenon {
namespace {

/// The most positions of `axis` that one square can hold.
int side_along(const Size& axis, int lanes) {
  return static_cast<int>(std::min<int64_t>(extent_of(axis).range().max, lanes));
}

/// How many of them the square at `first` holds.
Val count_along(const Size& axis, const Val& first, int lanes) {
  KernelBuilder& b = *first.builder;
  const Size& extent = extent_of(axis);
  if (known_at_most(extent, lanes)) return b.size(extent);
  return floor_mod(extent, lanes) == 0 ? b.integer(lanes) : min(b.size(extent) - first, lanes);
}

Mask mask_for(const Val& count, int lanes) {
  return count.constant() == lanes ? Mask() : first_lanes(count, lanes);
}

}  // namespace

Size axis_to_transpose(const Step::Store& store, const Index& outer, const Size& inner, int lanes) {
  if (outer.empty() || stride_along(store.target->size, inner) != Size(1)) return 0;
  const auto score = [&](const Size& axis) { return contiguity(store.value, axis); };
  const Size& best = *std::ranges::max_element(outer, {}, score);
  // A short axis would leave most lanes idle.
  const bool fills_lanes = 2 * side_along(best, lanes) >= side_along(inner, lanes);
  return score(best) > 0 && score(inner) < 0 && fills_lanes ? best : 0;
}

int64_t transposing_scratch_bytes(int lanes) { return int64_t{lanes} * lanes * sizeof(double); }

void emit_transposing(const Step::Store& store, const Scope& corner, const Size& across,
                      const Size& inner, const Val& begin, const Val& end) {
  KernelBuilder& b = corner.builder();
  const int lanes = b.target().lanes();
  const Ptr square = b.scratch(arithmetic_type(store.value.dtype()));
  const Val first_row = corner.scalar(across);
  const Val rows = count_along(across, first_row, lanes);
  b.for_range(begin, end, lanes, [&](const Val& first_column) {
    const Val columns = count_along(inner, first_column, lanes);
    b.for_range(columns, [&](const Val& i) {
      const Scope position = corner.with(inner, first_column + i);
      Scope column = position.with_lanes(across, first_row, lanes, mask_for(rows, lanes));
      tenon::store(square + i * lanes, splat(column(store.value), lanes));
    });

    std::vector<Val> vectors(lanes, splat(b.number(0, square.dtype), lanes));
    for (int i = 0; i < side_along(inner, lanes); ++i)
      vectors[i] = load(square + int64_t{i} * lanes, lanes);
    vectors = transpose(vectors);
    const Mask mask = mask_for(columns, lanes);
    for (int i = 0; i < side_along(across, lanes); ++i) {
      b.if_else(i < rows, [&] {
        const Scope row = corner.with(across, first_row + i);
        row.with_lanes(inner, first_column, lanes, mask).store(store.target, vectors[i]);
      });
    }
  });
}

}  // namespace tenon
