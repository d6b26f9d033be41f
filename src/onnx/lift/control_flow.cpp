// If, Loop and Scan. Scan becomes a Loop, and the values that a loop collects become carried
// values.
#include "ops/control_flow.h"

#include <algorithm>

#include "onnx/lifters.h"
#include "onnx/loop_builder.h"
#include "onnx/scope.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Terms import_subgraph(Scope& scope, Builder& builder, const GraphProto& graph,
                      const Terms& inputs) {
  if (graph.inputs.size() != inputs.size()) {
    fail("the subgraph takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  Scope inner(scope, graph, builder.region());
  for (std::size_t i = 0; i < inputs.size(); ++i) inner.define(graph.inputs[i].name, inputs[i]);
  return terms_of(builder, inner.run(output_names(graph)));
}

Terms lift_if(Call& node) {
  Builder& builder = node.builder();
  const Size condition = node.size(cast(node.input(), DType::Bool));
  const std::array branches{&node.graph("then_branch"), &node.graph("else_branch")};
  const auto only = [&](int taken) {
    return import_subgraph(node.scope(), builder, *branches.at(taken), {});
  };
  if (condition.is_constant()) return only(condition == 0 ? 1 : 0);

  auto made = std::make_unique<Node>(builder.graph().ops().at("If"), std::span<Value*>());
  for (const int side : {0, 1}) {
    auto region = std::make_unique<Region>(&builder.region());
    Builder inner(builder.graph(), region->yield(), builder.origins());
    try {
      set_results(*region, import_subgraph(node.scope(), inner, *branches.at(side), {}));
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {
      // Exporters leave branches that make no sense for the model's real shapes.
      node.require(side == 0 ? equals(condition, 0) : non_zero(condition), "{}",
                   std::string_view(error.what()));
      return only(1 - side);
    }
    made->add_region(std::move(region));
  }
  Shape binds(late_dimension_count(made->region(0), made->region(1)));
  for (Size& symbol : binds) symbol = builder.graph().new_symbol("chosen", {0, INT64_MAX});
  made->attributes = {{"condition", condition}, {"binds", binds}};
  return terms_of(builder, builder.insert(std::move(made)).outputs());
}

Terms lift_loop(Call& node) {
  const GraphProto& graph = node.graph("body");
  const std::optional<Term> limit = node.optional_input(0);
  const std::optional<Term> condition = node.optional_input(1);
  Size trips = limit ? max(node.size(*limit), 0) : INT64_MAX;
  if (condition) trips = if_zero(node.size(cast(*condition, DType::Bool)), 0, trips);

  const Terms initial = node.inputs(2);
  return LoopBuilder(node.builder(), trips, initial)
      .run([&](Builder& inner, const Size& counter, const Terms& carried) {
        // While the body runs, the condition is true.
        const Terms header =
            terms_of(inner, {inner.sizes(DType::I64, {}, {counter}), inner.scalar(DType::Bool, 1)});
        const Terms results =
            import_subgraph(node.scope(), inner, graph, concatenated(header, carried));
        if (results.empty()) fail("the body must return a condition");
        const int64_t end = 1 + std::ssize(initial);
        return Iteration{part(results, 1, end), part(results, end),
                         condition ? read_sizes(node.scope(), reshape(results[0], {}))[0] : 1};
      });
}

Term reversed_if(bool backward, const Term& x) {
  return backward ? slice(x, 0, x.size(0) - 1, x.size(0), -1) : x;
}

Terms lift_scan(Call& node) {
  if (node.opset() < 9) fail("Scan with a batch axis, as before opset 9, is not supported");
  const GraphProto& graph = node.graph("body");
  const Terms inputs = node.inputs();
  const int64_t scanned_count = node.integer("num_scan_inputs");
  const int64_t state_count = std::ssize(inputs) - scanned_count;
  if (scanned_count < 1 || state_count < 0) fail("num_scan_inputs does not fit the inputs");
  const auto entry = [&](Text attribute, int64_t i) {
    const Ints values = node.integers(attribute, Ints(i + 1, 0));
    if (i >= std::ssize(values)) fail("attribute {} is too short", attribute);
    return values[i];
  };

  Terms sequences;
  for (int64_t i = 0; i < scanned_count; ++i) {
    const Term sequence = move_axis(inputs[state_count + i], entry("scan_input_axes", i), 0);
    sequences.push_back(reversed_if(entry("scan_input_directions", i) != 0, sequence));
    node.require(equals(sequence.size(0), sequences[0].size(0)),
                 "the sequences have {} and {} items", sequences[0].size(0), sequence.size(0));
  }
  Terms results =
      LoopBuilder(node.builder(), sequences[0].size(0), part(inputs, 0, state_count))
          .run([&](Builder& inner, const Size& counter, Terms arguments) {
            for (const Term& sequence : sequences) {
              arguments.push_back(squeeze(slice({inner, sequence}, 0, counter, 1), {0}));
            }
            const Terms outputs = import_subgraph(node.scope(), inner, graph, arguments);
            return Iteration{part(outputs, 0, state_count), part(outputs, state_count)};
          });
  for (int64_t i = 0; state_count + i < std::ssize(results); ++i) {
    Term& stacked = results[state_count + i];
    stacked = move_axis(reversed_if(entry("scan_output_directions", i) != 0, stacked), 0,
                        entry("scan_output_axes", i));
  }
  node.ignore({"scan_output_axes", "scan_output_directions"});
  return results;
}

}  // namespace

void add_control_flow_lifters(Lifters& lifters) {
  lifters.add("If", lift_if);
  lifters.add("Loop", lift_loop);
  lifters.add("Scan", lift_scan);
}

}  // namespace tenon::onnx
