#include "backends/cpu/cpu_fusion.h"

#include "ir/editing.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

using Nodes = std::vector<Node*>;

/// Smaller weights stay in cache between a step that packs them and the product.
constexpr int64_t min_streamed_bytes = 128 << 10;
/// A kernel packs again for each block of rows. With more rows than this, once is cheaper.
constexpr int64_t max_rows_to_pack_for = 512;

Nodes decoding(Node& pack, const Node& anchor) {
  const bool is_decoded = pack.attributes.size("group") == 1 && is_decoded_weight(pack.input());
  return is_decoded ? decoding_nodes(pack, anchor) : Nodes();
}

/// Weights that are an input of the graph are packed inside the kernel.
Nodes packing(Node& pack, const Node& anchor) {
  const Value& matrix = *pack.input();
  const bool has_taps = anchor.is("PackedConv") && product(anchor.attributes.sizes("kernel")) != 1;
  const Size rows = product(part(anchor.output()->shape(), 0, -1));
  const Size bytes = product(part(matrix.shape(), -2)) * bytes_of(DType::F32);
  const bool pays = viewed_source(pack.input())->producer() == nullptr &&
                    matrix.dtype() == DType::F32 && !has_taps &&
                    known_at_most(min_streamed_bytes, bytes) &&
                    !known_at_most(max_rows_to_pack_for + 1, rows);
  return pays ? Nodes{&pack} : Nodes();
}

}  // namespace

std::vector<Nodes> CpuFusion::sources(const Node& anchor) const {
  if (!anchor.is("PackedMatMul") && !anchor.is("PackedConv")) return {};
  Node* pack = sole_producer(anchor.input(1), anchor);
  if (pack == nullptr || !pack->is("Pack")) return {};
  return {decoding(*pack, anchor), packing(*pack, anchor)};
}

}  // namespace tenon
