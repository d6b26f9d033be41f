// What the GPU's kernels compute on the way in and on the way out.
#pragma once

#include "passes/fusion_policy.h"

namespace tenon {

class CudaFusion final : public FusionPolicy {
 public:
  std::vector<std::vector<Node*>> sources(const Node& anchor) const override;
  bool stores_several_results(const Node* anchor) const override;
};

}  // namespace tenon
