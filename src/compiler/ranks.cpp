#include "compiler/ranks.h"

#include <algorithm>

#include "ir/editing.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Each state's sizes, with -1 for a symbolic one.
std::vector<Ints> state_shapes(const IrGraph& graph) {
  const std::vector<Value*> parameters = graph.body().parameters();
  std::vector<Ints> shapes;
  for (const GraphOutput& output : graph.outputs) {
    if (output.kind != GraphOutput::Kind::State) continue;
    Ints& shape = shapes.emplace_back();
    for (const Size& size : parameters[output.input]->shape())
      shape.push_back(size.is_constant() ? size.constant() : -1);
  }
  return shapes;
}

}  // namespace

int ranks_to_split_over(const IrGraph& graph, const Options& options) {
  return collectives_in(graph).empty() ? options.shards : 1;
}

std::string refusal_to_split(const IrGraph& general) {
  for (int i = 0; i < std::ssize(general.inputs); ++i) {
    const GraphInput& input = general.inputs[i];
    if (input.fallback && input.fallback->shape().size() > 1 && !is_state(general, i)) {
      return fmt::format("every rank would hold all of {}, so no default can be overridden",
                         quote(input.name));
    }
  }
  return "";
}

bool have_equal_state(const IrGraph& usual, const IrGraph& general) {
  return state_shapes(usual) == state_shapes(general);
}

void check_same_collectives(const Compilation& a, const Compilation& b) {
  const auto is_in_place = [](const MemoryPlan& memory, const Node* node) {
    return memory.place(node->input()) == memory.place(node->output());
  };
  const auto match = [&](const Node* x, const Node* y) {
    return &x->op() == &y->op() && x->attributes == y->attributes &&
           x->output()->type == y->output()->type &&
           is_in_place(a.memory, x) == is_in_place(b.memory, y);
  };
  ensure(std::ranges::equal(collectives_in(a.graph), collectives_in(b.graph), match),
         "two ranks differ in their collectives");
}

}  // namespace tenon
