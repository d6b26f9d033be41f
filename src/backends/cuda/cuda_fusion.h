// What the GPU's products compute on the way in.
#pragma once

#include "passes/fusion_policy.h"

namespace tenon {

class CudaFusion final : public FusionPolicy {
 public:
  std::vector<std::vector<Node*>> sources(const Node& anchor) const override;
};

}  // namespace tenon
