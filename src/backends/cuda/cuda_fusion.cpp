#include "backends/cuda/cuda_fusion.h"

#include "tenon/ir/op.h"

namespace tenon {

std::vector<std::vector<Node*>> CudaFusion::sources(const Node& anchor) const {
  if (!anchor.is("RowMatMul") && !anchor.is("RowConv")) return {};
  Node* last = sole_producer(anchor.input(1), anchor);
  const bool has_elements =
      last != nullptr && (last->op().is_elementwise || last->op().form == Form::View);
  if (!has_elements || !is_decoded_weight(anchor.input(1))) return {};
  return {decoding_nodes(*last, anchor)};
}

}  // namespace tenon
