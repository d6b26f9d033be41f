// Attention in one kernel, which never stores the score matrix. It has two ways, by rows and by
// tiles, and where the sizes are symbolic it holds both and each run takes the one that suits it.
#include "backends/cuda/kernels/attention_by_rows.h"
#include "backends/cuda/kernels/attention_by_tiles.h"
#include "backends/cuda/kernels/families.h"

namespace tenon {
namespace {

/// With so few queries, a tile's products would be almost all padding.
constexpr int most_queries_by_rows = 2;

DType product_type(const Node& node) {
  return node.is("Attention") ? node.input()->dtype() : node.attributes.dtype("products");
}

/// As 0 or 1. Rows are also faster for as long as each has a multiprocessor to itself, and only
/// they can do without keys.
Size takes_tiles(const AttentionStep& a, const CudaTarget& gpu) {
  const Size spare = gpu.multiprocessors - product(a.batch) * a.queries;
  return if_negative(max(spare, most_queries_by_rows - a.queries), min(a.keys, 1), 0);
}

}  // namespace

void emit_gpu_attention(Step& step, GpuBuilder& b) {
  const AttentionStep attention(step);
  const AttentionByRows by_rows(b, attention);
  step.call.tiles = by_rows.tiles();
  if (step.call.tiles == 0) return;

  const DType dtype = product_type(attention.node);
  if (!AttentionByTiles::suits(attention, dtype))
    return b.for_each_tile([&](const Val& tile) { by_rows.emit(tile); });
  const AttentionByTiles by_tiles(b, attention, dtype);
  const Size choice = takes_tiles(attention, b.gpu());
  step.call.tiles = if_zero(choice, by_rows.tiles(), by_tiles.tiles());
  b.if_else(
      equal(b.size(choice), 0),
      [&] { b.for_each_tile([&](const Val& tile) { by_rows.emit(tile); }); },
      [&] { b.for_each_tile([&](const Val& tile) { by_tiles.emit(tile); }); });
}

}  // namespace tenon
