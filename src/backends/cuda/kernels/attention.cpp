// Attention in one kernel, which never stores the score matrix. It has two ways, by rows and by
// tiles, and where the sizes are symbolic it holds both and each run takes the one that suits it.
#include "backends/cuda/kernels/attention_by_rows.h"
#include "backends/cuda/kernels/attention_by_tiles.h"
#include "backends/cuda/kernels/families.h"
#include "backends/cuda/kernels/prologue.h"

namespace tenon {
namespace {

/// With so few queries, a tile's products would be almost all padding.
constexpr int most_queries_by_rows = 2;

DType product_type(const Node& node) {
  const auto* narrow = std::get_if<DType>(node.attributes.find("products"));
  return narrow != nullptr ? *narrow : node.input()->dtype();
}

/// As 0 or 1. Rows are also faster for as long as each has a multiprocessor to itself.
Size takes_tiles(const AttentionStep& a, const CudaTarget& gpu) {
  const Size spare = gpu.multiprocessors - product(a.batch) * a.queries;
  return if_negative(max(spare, most_queries_by_rows - a.queries), 1, 0);
}

/// Whether a thread makes do with 128 registers, half of what a multiprocessor has for a block. The
/// other half lets the kernels before and after this one overlap it. Products in f32 gain more from
/// the registers, into which they load their operands ahead.
bool is_light(const AttentionStep& a) {
  constexpr int most_width = 64;
  return half_floats.contains(product_type(a.node)) && known_at_most(a.depth, most_width) &&
         known_at_most(a.features, most_width) && a.masks().size() + (a.is_causal() ? 1 : 0) <= 1;
}

}  // namespace

void emit_gpu_attention(Step& step, GpuBuilder& b) {
  const AttentionStep attention(step);
  const AttentionByRows by_rows(b, attention);
  step.call.tiles = by_rows.tiles();
  if (step.call.tiles == 0) return;

  b.set_resident_blocks(b.gpu().starts_kernels_early() && is_light(attention) ? 2 : 1);
  const DType dtype = product_type(attention.node);
  const auto emit_by_rows = [&] {
    let_next_kernel_start(b);
    b.for_each_tile([&](const Val& tile) { by_rows.emit(tile); });
  };
  if (!AttentionByTiles::suits(attention, dtype)) return emit_by_rows();
  const AttentionByTiles by_tiles(b, attention, dtype);
  const Size choice = takes_tiles(attention, b.gpu());
  step.call.tiles = if_zero(choice, by_rows.tiles(), by_tiles.tiles());
  b.if_else(equal(b.size(choice), 0), emit_by_rows, [&] {
    b.for_each_tile(
        [&](const Val& tile) { b.with_arguments_reloaded([&] { by_tiles.emit(tile); }); });
  });
}

}  // namespace tenon
