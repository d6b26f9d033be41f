#include "backends/cpu/kernels/transposing.h"

#include <algorithm>

#include "codegen/axes.h"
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

/// Whether the few elements along `inner`, such as an image's colours, are stored without a gap
/// from one position of `across` to the next.
bool interleaves(const Step::Store& store, const Size& across, const Size& inner) {
  const Size& count = extent_of(inner);
  return count.is_constant() && count.constant() <= most_interleaved &&
         stride_along(store.target->size, across) == count;
}

void emit_interleaving(const Step::Store& store, const Scope& corner, const Size& across,
                       const Size& inner) {
  KernelBuilder& b = corner.builder();
  const int lanes = b.machine().lanes();
  const auto count = static_cast<int>(extent_of(inner).constant());
  const Val first = corner.scalar(across);
  const Val rows = count_along(across, first, lanes);
  std::vector<Val> vectors;
  for (int i = 0; i < count; ++i) {
    const Scope position = corner.with(inner, b.integer(i));
    vectors.push_back(splat(
        position.with_lanes(across, first, lanes, mask_for(rows, lanes))(store.value), lanes));
  }
  for (int part = 0; part < count; ++part) {
    Val mixed = vectors[0];
    for (int i = 1; i < count; ++i) {
      std::vector<int> picks(lanes);
      for (int k = 0; k < lanes; ++k) {
        const int element = part * lanes + k;
        const int kept = i == 1 ? element / count : k;
        picks[k] = element % count == i ? lanes + element / count : kept;
      }
      mixed = pick_lanes(mixed, vectors[i], picks);
    }
    const Val left = min(rows * count - part * lanes, lanes);
    corner.with_lanes(inner, b.integer(int64_t{part} * lanes), lanes, mask_for(left, lanes))
        .store(store.target, mixed);
  }
}

/// Each position of `inner` is stored as a vector along `across`.
void emit_planes(const Step::Store& store, const Scope& corner, const Size& across,
                 const Size& inner) {
  KernelBuilder& b = corner.builder();
  const int lanes = b.machine().lanes();
  const Val first = corner.scalar(across);
  Scope pixels =
      corner.with_lanes(across, first, lanes, mask_for(count_along(across, first, lanes), lanes));
  pixels.hoist(store.value);
  std::vector<Scope> planes;
  for (int64_t i = 0; i < extent_of(inner).constant(); ++i)
    planes.push_back(pixels.with(inner, b.integer(i)));
  store_together(planes, store.target, store.value);
}

bool has_planes(const Step::Store& store, const Size& across) {
  return stride_along(store.target->size, across) == Size(1);
}

}  // namespace

Size axis_across_short_rows(const Step::Store& store, const Index& outer, const Size& inner,
                            int lanes) {
  const auto is_short = [](const Size& count) {
    return count.is_constant() && count.constant() <= most_interleaved;
  };
  bool has_short_sums = true;
  for_each_node({&store.value, 1}, [&](const Expr& expr) {
    has_short_sums = has_short_sums && is_short(product(extents_of(expr->axes)));
  });
  if (outer.empty() || !has_short_sums || !is_short(extent_of(inner))) return 0;
  const Size& line = outer.back();
  const bool fits = interleaves(store, line, inner) || has_planes(store, line);
  return fits && !known_at_most(extent_of(line), lanes / 2) ? line : 0;
}

Size axis_to_transpose(const Step::Store& store, const Index& outer, const Size& inner, int lanes) {
  if (outer.empty() || stride_along(store.target->size, inner) != Size(1)) return 0;
  // A few elements leave most lanes idle, even if they are contiguous.
  const Size& line = outer.back();
  if (interleaves(store, line, inner) &&
      (!has_strided_load(store.value, line) || has_strided_load(store.value, inner)) &&
      !known_at_most(extent_of(line), lanes / 2)) {
    return line;
  }
  const auto score = [&](const Size& axis) { return contiguity(store.value, axis); };
  const Size& best = *std::ranges::max_element(outer, {}, score);
  // A short axis would leave most lanes idle.
  const bool fills_lanes = 2 * side_along(best, lanes) >= side_along(inner, lanes);
  return score(best) > 0 && score(inner) < 0 && fills_lanes ? best : 0;
}

void emit_transposing(const Step::Store& store, const Ptr& square, const Scope& corner,
                      const Size& across, const Size& inner, const Val& begin, const Val& end) {
  if (interleaves(store, across, inner)) return emit_interleaving(store, corner, across, inner);
  if (has_planes(store, across) && known_at_most(extent_of(inner), most_interleaved))
    return emit_planes(store, corner, across, inner);
  KernelBuilder& b = corner.builder();
  const int lanes = b.machine().lanes();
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
