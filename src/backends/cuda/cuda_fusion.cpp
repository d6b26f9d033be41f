#include "backends/cuda/cuda_fusion.h"

#include "tenon/ir/op.h"

namespace tenon {
namespace {

bool is_row_product(const Node& node) { return node.is("RowMatMul") || node.is("RowConv"); }

}  // namespace

bool CudaFusion::stores_several_results(const Node* anchor) const {
  return anchor == nullptr || is_row_product(*anchor);
}

std::vector<std::vector<Node*>> CudaFusion::sources(const Node& anchor) const {
  if (!is_row_product(anchor)) return {};
  Node* last = sole_producer(anchor.input(1), anchor);
  const bool has_elements =
      last != nullptr && (last->op().is_elementwise || last->op().form == Form::View);
  if (!has_elements || !is_decoded_weight(anchor.input(1))) return {};
  return {decoding_nodes(*last, anchor)};
}

}  // namespace tenon
