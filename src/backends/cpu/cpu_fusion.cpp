#include "backends/cpu/cpu_fusion.h"

#include <algorithm>

#include "ir/editing.h"
#include "ir/stored.h"
#include "ops/window.h"
#include "tenon/ir/builder.h"

namespace tenon {
namespace {

using Nodes = std::vector<Node*>;

/// Smaller weights stay in cache between a step that packs them and the product.
constexpr int64_t min_streamed_bytes = 128 << 10;
/// A kernel packs again for each block of rows. With more rows than this, once is cheaper.
constexpr int64_t max_rows_to_pack_for = 512;
/// With fewer, too many of a band's tiles would be partly empty.
constexpr int64_t least_band_pixels = 48;
/// A stencil's epilogue is emitted for each pixel of a block, so its length multiplies.
constexpr std::size_t max_source_nodes = 16;

Nodes decoding(Node& pack, const Node& anchor) {
  const bool is_decoded = pack.attributes.size("group") == 1 && is_decoded_weight(pack.input());
  return is_decoded ? decoding_nodes(pack, anchor) : Nodes();
}

/// The views and the rounding from f32 that lead to the input of `pack`, if nothing else reads
/// them.
Nodes rounding_for(const Node& pack, const Node& anchor) {
  Nodes nodes;
  for (Node* node = sole_producer(pack.input(), anchor); node != nullptr;
       node = sole_producer(node->input(), anchor)) {
    nodes.push_back(node);
    if (node->is("Cast") && node->input()->dtype() == DType::F32) return nodes;
    if (node->op().form != Form::View) break;
  }
  return {};
}

/// Weights that are an input of the graph are packed inside the kernel. As in PyTorch's autocast,
/// they may be rounded to bf16 on the way.
Nodes packing(Node& pack, const Node& anchor) {
  const Value& matrix = *pack.input();
  const bool has_pairs = matrix.dtype() == DType::BF16 && pack.attributes.size("group") == 2 &&
                         floor_mod(matrix.shape().end()[-2], 2) == 0;
  const Value* source = viewed_source(pack.input());
  if (has_pairs && source->producer() != nullptr && source->producer()->is("Cast"))
    source = viewed_source(source->producer()->input());
  const bool has_taps = anchor.is("PackedConv") && product(anchor.attributes.sizes("kernel")) != 1;
  const Size rows = product(part(anchor.output()->shape(), 0, -1));
  const Size bytes = product(part(matrix.shape(), -2)) * bytes_of(DType::F32);
  const bool pays = source->producer() == nullptr && (matrix.dtype() == DType::F32 || has_pairs) &&
                    !has_taps && known_at_most(min_streamed_bytes, bytes) &&
                    !known_at_most(max_rows_to_pack_for + 1, rows);
  if (!pays) return {};
  return has_pairs ? concatenated(Nodes{&pack}, rounding_for(pack, anchor)) : Nodes{&pack};
}

bool is_pointwise(const Node& conv) {
  const Window window = Window::of(conv);
  const Shape ones(2, 1);
  return window.kernel == ones && window.strides == ones && window.padding == Shape(2, 0) &&
         window.output == spatial(conv.input()->shape()) && conv.input(1)->shape()[0] == 1 &&
         conv.attributes.size("joined") == 1;
}

/// The elementwise work that only `anchor` reads, such as the scaling of a squeeze-and-excite, and
/// a depthwise convolution before that.
Nodes work_before(const Node& anchor) {
  const Shape& shape = anchor.input()->shape();
  Nodes nodes;
  const auto is_inside = [&](const Use& use) {
    return (use.user == &anchor && use.operand == 0) || std::ranges::count(nodes, use.user) != 0;
  };
  const auto consider = [&](const Value* value) {
    Node* node = value->producer();
    if (node != nullptr && node->parent() == anchor.parent() && value->shape() == shape &&
        (node->op().is_elementwise || node->is("DepthwiseConv")) &&
        std::ranges::count(nodes, node) == 0 && std::ranges::all_of(value->uses(), is_inside)) {
      nodes.push_back(node);
    }
  };
  consider(anchor.input());
  int64_t windows = 0;
  for (std::size_t i = 0; i < nodes.size() && nodes.size() <= max_source_nodes; ++i) {
    if (nodes[i]->op().is_elementwise) {
      std::ranges::for_each(nodes[i]->inputs(), consider);
    } else {
      ++windows;
    }
  }
  // A window loads its inputs, so they must stay in memory.
  const auto feeds_a_window = [](const Node* node) {
    return std::ranges::any_of(node->output()->uses(),
                               [](const Use& use) { return use.user->is("DepthwiseConv"); });
  };
  return windows <= 1 && nodes.size() <= max_source_nodes &&
                 std::ranges::none_of(nodes, feeds_a_window)
             ? nodes
             : Nodes();
}

}  // namespace

std::optional<int64_t> lines_in_a_band(const Type& image, const CpuTarget& cpu) {
  const std::optional<Ints> sizes = constants_in(part(image.shape, 1));
  if (!sizes || (*sizes)[2] < 2) return std::nullopt;
  const int64_t height = (*sizes)[0];
  const int64_t width = (*sizes)[1];
  const int64_t line_bytes = width * (*sizes)[2] * bytes_of(image.dtype);
  if (image.bytes().typical() <= static_cast<double>(cpu.l2_bytes) / 4) return std::nullopt;
  // An even number, since a stencil shares its loads between two lines.
  for (int64_t lines = 2; lines * line_bytes <= cpu.l2_bytes / 4 && lines <= height; lines += 2) {
    if (height % lines == 0 && lines * width >= least_band_pixels) return lines;
  }
  return std::nullopt;
}

std::vector<Nodes> CpuFusion::sources(const Node& anchor) const {
  if (!anchor.is("PackedMatMul") && !anchor.is("PackedConv")) return {};
  std::vector<Nodes> sources;
  if (Node* pack = sole_producer(anchor.input(1), anchor); pack != nullptr && pack->is("Pack"))
    sources = {decoding(*pack, anchor), packing(*pack, anchor)};
  // Each band reads all of the weights, so they must stay in cache.
  if (anchor.is("PackedConv") && is_pointwise(anchor) && is_stored(anchor.input(1)) &&
      known_at_most(anchor.input(1)->type.bytes(), cpu_.l2_bytes / 4) &&
      lines_in_a_band(anchor.input()->type, cpu_)) {
    sources.push_back(work_before(anchor));
  }
  return sources;
}

bool CpuFusion::pairs(const Node& anchor, const Node& other) const {
  if (anchor.is("BlockMatMul")) {
    return other.is("BlockMatMul") && anchor.input() == other.input() &&
           anchor.input(1)->type == other.input(1)->type &&
           anchor.attributes.sizes("levels") == other.attributes.sizes("levels") &&
           anchor.output()->type == other.output()->type;
  }
  // One blocking serves both, so their weights must come in the same way.
  const auto source_sizes = [&](const Node& node) {
    std::vector<std::size_t> sizes;
    for (const Nodes& source : sources(node)) sizes.push_back(source.size());
    return sizes;
  };
  return anchor.is("PackedMatMul") && other.is("PackedMatMul") && anchor.input() == other.input() &&
         anchor.input(1)->type == other.input(1)->type &&
         anchor.output()->type == other.output()->type &&
         source_sizes(anchor) == source_sizes(other);
}

}  // namespace tenon
