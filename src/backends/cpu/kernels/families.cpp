#include "backends/cpu/kernels/families.h"

#include "support/error.h"

namespace tenon {
namespace {

const auto& families() {
  static const std::map<std::string, void (*)(Step&, const CpuTarget&)> by_name = {
      {"matmul", emit_matmul},
      {"conv", emit_conv},
      {"winograd", emit_winograd},
      {"attention", emit_attention},
      {"paged_attention", emit_paged_attention},
      {"join_spans", emit_join_spans},
      {"quantise", emit_row_quantisation},
  };
  return by_name;
}

}  // namespace

bool has_family_for(const Op& op) { return families().contains(op.family); }

void emit_step(Step& step, const CpuTarget& cpu) {
  const Node* anchor = step.anchor();
  if (anchor == nullptr) return emit_loop_nest(step);
  const Op& op = anchor->op();
  if (!has_family_for(op)) fail("{} has no kernel until it is packed", anchor->label());
  // A vector multiply-add is two operations in each lane, and two of them start in a cycle.
  constexpr int64_t flops_per_unit_of_work = 4;
  step.call.kind = op.family;
  step.call.flops = op.flops(*anchor) * std::ssize(step.anchors());
  step.call.work = floor_div(step.call.flops, flops_per_unit_of_work);
  families().at(op.family)(step, cpu);
}

}  // namespace tenon
