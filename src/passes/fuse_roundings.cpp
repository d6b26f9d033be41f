// A value is often needed twice over: in f32 for a residual connection, and in 16 bits for the next
// product. The step that computes it then stores both, and the Cast needs no step of its own.
#include "ir/editing.h"
#include "passes/fusion.h"
#include "passes/passes.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

bool only_rounds(const Node& node) {
  return node.op().is_elementwise && node.inputs().size() == 1 &&
         node.input()->dtype() == DType::F32 && half_floats.contains(node.output()->dtype());
}

/// Moves `rounding` into the step that computes its input, as one more result.
void add_as_result(Node& rounding, Node& step) {
  Region& body = step.region();
  Value* result = step.add_output(rounding.output()->type);
  result->name = rounding.output()->name;
  rounding.output()->replace_uses_with(result);
  rounding.set_input(0, body.results()[0]);
  step.add_origins(rounding.origins);
  body.move(rounding, body.yield());
  body.yield().set_input(step.output_count() - 1, rounding.output());
}

}  // namespace

void fuse_roundings(IrGraph& graph, const FusionPolicy& policy) {
  FusionContext context(graph);
  for (Node* node : all_nodes(graph.body())) {
    if (is_fused(*node) || !only_rounds(*node)) continue;
    Node* step = node->input()->producer();
    if (step == nullptr || step->parent() != node->parent() || step->output_count() != 1) continue;
    const Form form = step->op().form;
    const bool is_kernel = form == Form::Element || form == Form::Family || form == Form::Fused;
    if (!is_kernel || !policy.stores_several_results(anchor_of(*step))) continue;
    if (form != Form::Fused) context.outline({step});
    add_as_result(*node, *node->input()->producer());
  }
}

}  // namespace tenon
