#include "backends/cuda/kernels/families.h"

#include "support/error.h"

namespace tenon {
namespace {

const auto& families() {
  static const std::map<std::string, void (*)(Step&, GpuBuilder&)> by_name = {
      {"attention", emit_gpu_attention},
      {"matmul", emit_gpu_matmul},
      {"conv", emit_gpu_conv},
  };
  return by_name;
}

}  // namespace

bool has_gpu_family_for(const Op& op) { return families().contains(op.family); }

void emit_gpu_step(Step& step, GpuBuilder& b) {
  const Node* anchor = step.anchor();
  if (anchor == nullptr) return emit_gpu_loop_nest(step, b);
  const Op& op = anchor->op();
  if (!has_gpu_family_for(op)) fail("{} has no kernel for a GPU", anchor->label());
  step.call.kind = op.family;
  step.call.flops = op.flops(*anchor);
  families().at(op.family)(step, b);
}

}  // namespace tenon
