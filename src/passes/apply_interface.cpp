#include "passes/apply_interface.h"

#include <algorithm>

#include "ir/editing.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/ops/term.h"

namespace tenon {
namespace {

using Kind = GraphOutput::Kind;

/// Spells the result's sizes as the input's, wherever they have to be equal.
Value* fit(IrGraph& graph, Value* result, const Value& input, const GraphOutput& output) {
  const std::string what = fmt::format(
      "{}: output {}", output.kind == Kind::Alias ? "alias" : "state", quote(output.name));
  const Message mismatch("{} is {}, which does not fit input {} of {}", what, result->type,
                         quote(graph.inputs[output.input].name), input.type);
  if (result->dtype() != input.dtype() || result->rank() != input.rank())
    throw Error(mismatch.str());
  Builder builder(graph);
  Shape shape = result->shape();
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    if (output.kind == Kind::State && !input.shape()[axis].is_constant()) continue;
    builder.require({equals(shape[axis], input.shape()[axis]), mismatch});
    shape[axis] = input.shape()[axis];
  }
  return reshape({builder, result}, shape);
}

}  // namespace

std::vector<std::string> Interface::output_names() const {
  std::vector<std::string> names;
  for (const Port& port : outputs) names.push_back(port.name);
  return names;
}

std::set<std::string> Interface::written_inputs() const {
  std::set<std::string> names = donated;
  for (const Port& port : outputs) {
    if (port.kind != Kind::Returned) names.insert(port.input);
  }
  return names;
}

void apply_interface(IrGraph& graph, const Interface& interface) {
  const auto number_of = [&](const std::string& name) {
    const auto input = std::ranges::find(graph.inputs, name, &GraphInput::name);
    if (input == graph.inputs.end())
      fail("the input {} is a constant, and cannot be overwritten", quote(name));
    return static_cast<int>(input - graph.inputs.begin());
  };
  for (const std::string& name : interface.donated) graph.inputs[number_of(name)].donated = true;
  for (std::size_t i = 0; i < interface.outputs.size(); ++i) {
    if (interface.outputs[i].kind == Kind::Returned) continue;
    GraphOutput& output = graph.outputs[i];
    if (std::ranges::count(graph.compound_outputs, output.name, &CompoundPort::name) != 0) {
      fail("output {}: only a tensor of numbers can be an alias or state", quote(output.name));
    }
    if (interface.outputs[i].is_unread) {
      Type any = graph.body().results()[i]->type;
      for (Size& size : any.shape) size = graph.new_symbol("n");
      graph.add_input(interface.outputs[i].input, any);
    }
    output.kind = interface.outputs[i].kind;
    output.input = number_of(interface.outputs[i].input);
    graph.body().yield().set_input(
        i, fit(graph, graph.body().results()[i], *graph.body().parameters()[output.input], output));
  }
  // The caller must give what the model overwrites. State keeps its default, as its initial value.
  for (const std::string& name : interface.written_inputs()) {
    if (!is_state(graph, number_of(name))) graph.inputs[number_of(name)].fallback.reset();
  }
}

}  // namespace tenon
