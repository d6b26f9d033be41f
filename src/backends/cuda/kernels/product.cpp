// Chooses how a product is computed. Where its rows are symbolic, the kernel holds several ways and
// the run's sizes pick one, so a prompt and a single token share a kernel and a captured launch.
#include "backends/cuda/kernels/product.h"

#include "backends/cuda/kernels/nest.h"
#include "backends/cuda/kernels/prologue.h"
#include "backends/cuda/kernels/tiled_product.h"

namespace tenon {
namespace {

/// With so few rows or columns, no element is used often enough to be worth staging.
constexpr int64_t few = 2;
/// Symbolic rows get one tiling up to this many, and another beyond.
constexpr int64_t some_rows = 512;

/// One way to compute the product, for up to `most_rows` rows.
struct Way {
  int64_t most_rows;
  Size tiles;
  std::function<void()> emit;
};

/// Each result is a reduction, which reads its operands straight from memory.
Way by_dot_products(Step& step, GpuBuilder& b, const RowProduct& p, int64_t most_rows) {
  const Size rows = most_rows == few ? min(p.rows, few) : p.rows;
  const Index axes = step.new_axes({p.groups, rows, p.columns});
  const Index depth = step.new_axes({p.runs, p.run_length});
  const DType sums = step.anchor()->output()->dtype();
  const Expr term = cast(p.left(axes[0], axes[1], depth[0], depth[1]), sums) *
                    cast(p.right(axes[0], axes[2], depth[0], depth[1]), sums);
  const Nest nest(b, axes, step.epilogue_of(sum(depth, term), p.result(axes[0], axes[1], axes[2])));
  return {most_rows, nest.tiles(), [nest, &b] {
            let_next_kernel_start(b);
            nest.emit();
          }};
}

/// By rising rows.
std::vector<Way> ways_for(Step& step, GpuBuilder& b, const RowProduct& p) {
  if (known_at_most(p.rows, few) || known_at_most(p.columns, few) || p.depth() == 0)
    return {by_dot_products(step, b, p, INT64_MAX)};
  std::vector<Way> ways;
  if (!known_at_most(few + 1, p.rows)) ways.push_back(by_dot_products(step, b, p, few));

  const auto tiled = std::make_shared<const TiledProduct>(step, b, p);
  const auto add = [&](int64_t most_rows, const Tiling& tiling) {
    ways.push_back({most_rows, tiled->tiles(tiling), [=] { tiled->emit(tiling); }});
  };
  const Range rows = p.rows.range();
  const auto tiling_near = [&](int64_t guess) {
    return tiled->tiling_for(std::clamp(guess, rows.min, rows.max));
  };
  const Tiling small = tiling_near(some_rows / 4);
  const Tiling large = tiling_near(some_rows * 8);
  if (small != large && rows.min <= some_rows) add(some_rows, small);
  add(INT64_MAX, large);
  return ways;
}

}  // namespace

void emit_row_product(Step& step, GpuBuilder& b, const RowProduct& product) {
  if (product.groups * product.rows * product.columns == 0) return;
  const std::vector<Way> ways = ways_for(step, b, product);
  const auto emit_from = [&](auto& self, std::size_t i) -> Size {
    const Way& way = ways[i];
    if (i + 1 == ways.size()) {
      way.emit();
      return way.tiles;
    }
    Size other_tiles;
    b.if_else(b.size(product.rows) <= way.most_rows, way.emit,
              [&] { other_tiles = self(self, i + 1); });
    return if_negative(way.most_rows - product.rows, other_tiles, way.tiles);
  };
  step.call.tiles = emit_from(emit_from, 0);
}

}  // namespace tenon
