// If, Loop and Scan. Scan becomes a Loop, and the values that a loop collects become carried
// values.
#include "ops/control_flow.h"

#include <algorithm>

#include "onnx/lifters.h"
#include "onnx/scope.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

Terms terms_of(Builder& builder, const std::vector<Value*>& values) {
  Terms terms;
  for (Value* value : values) terms.emplace_back(builder, value);
  return terms;
}

Terms import_subgraph(Scope& scope, Builder& builder, const GraphProto& graph,
                      const Terms& inputs) {
  if (graph.inputs.size() != inputs.size()) {
    fail("the subgraph takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  Scope inner(scope, graph, builder.region());
  for (std::size_t i = 0; i < inputs.size(); ++i) inner.define(graph.inputs[i].name, inputs[i]);
  return terms_of(builder, inner.run(output_names(graph)));
}

void set_results(Region& region, const Terms& results) {
  region.yield().set_inputs(std::vector<Value*>(results.begin(), results.end()));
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

/// What one pass through a loop's body gives.
struct Iteration {
  Terms carried;
  Terms collected;
  Size proceed = 1;
};

using Body = std::function<Iteration(Builder&, const Size& counter, const Terms& carried)>;

/// Builds a Loop whose results are the last carried values and then the collected ones, stacked.
class LoopBuilder {
 public:
  LoopBuilder(Builder& builder, Size trips, Terms initial)
      : builder_(builder), trips_(std::move(trips)), initial_(std::move(initial)) {
    binds_.push_back(new_symbol("iteration"));
    for (const Term& value : initial_) types_.push_back(value.type());
  }

  /// Starts from the hope that no carried shape changes, and gives up one dimension at a time.
  Terms run(const Body& body) {
    while (true) {
      auto region = std::make_unique<Region>(&builder_.region());
      Builder inner(builder_.graph(), region->yield(), builder_.origins());
      for (const Type& type : types_) region->add_parameter(type);
      Iteration iteration = body(inner, binds_[0], terms_of(inner, region->parameters()));
      if (generalise(iteration.carried)) continue;

      const std::set<std::string> changing = changing_symbols(*region);
      const bool runs_to_the_end = iteration.proceed == 1 && trips_ != INT64_MAX;
      for (const Term& item : iteration.collected) {
        iteration.carried.push_back(collect(item, changing, runs_to_the_end));
      }
      set_results(*region, iteration.carried);
      auto loop = std::make_unique<Node>(
          builder_.graph().ops().at("Loop"), std::vector<Value*>(initial_.begin(), initial_.end()),
          Attributes{{"trips", trips_}, {"proceed", iteration.proceed}, {"binds", binds_}});
      loop->add_region(std::move(region));
      return terms_of(builder_, builder_.insert(std::move(loop)).outputs());
    }
  }

 private:
  Size new_symbol(std::string_view hint) const {
    return builder_.graph().new_symbol(hint, {0, INT64_MAX});
  }

  bool generalise(const Terms& next) {
    if (next.size() != types_.size()) fail("the body must return each carried value");
    const std::size_t before = binds_.size();
    for (std::size_t i = 0; i < next.size(); ++i) {
      if (next[i].dtype() != types_[i].dtype || next[i].rank() != types_[i].rank()) {
        fail("a carried value starts as {} and goes on as {}", types_[i].str(),
             next[i].type().str());
      }
      for (int64_t axis = 0; axis < next[i].rank(); ++axis) {
        Size& size = types_[i].shape[axis];
        if (size == next[i].size(axis) || std::ranges::count(binds_, size) != 0) continue;
        size = binds_.emplace_back(new_symbol("carried"));
      }
    }
    return binds_.size() != before;
  }

  std::set<std::string> changing_symbols(const Region& body) const {
    std::set<std::string> names = symbols_bound_in(body);
    for (const Size& symbol : binds_) collect_symbols(symbol, names);
    return names;
  }

  /// Adds a carried value that `item` is stacked into, and returns its next value.
  Term collect(const Term& item, const std::set<std::string>& changing, bool runs_to_the_end) {
    Builder& inner = item.builder();
    const Size counter = binds_[0];
    Shape first_shape = item.shape();
    Shape shape = item.shape();
    for (int64_t axis = 0; axis < item.rank(); ++axis) {
      std::set<std::string> names;
      collect_symbols(shape[axis], names);
      if (std::ranges::none_of(names, [&](const auto& name) { return changing.contains(name); }))
        continue;
      first_shape[axis] = 0;
      shape[axis] = binds_.emplace_back(new_symbol("collected"));
      inner.require({either(equals(counter, 0), equals(shape[axis], item.size(axis))),
                     Message("a scan output changes its shape to {}", item.type())});
    }
    const bool preallocated = runs_to_the_end && shape == item.shape();
    const Term zero(builder_, builder_.scalar(item.dtype(), 0));
    initial_.push_back(expand(zero, concatenated({preallocated ? trips_ : 0}, first_shape)));
    const Term stack = item.term(inner.region().add_parameter(
        {item.dtype(), concatenated({preallocated ? trips_ : counter}, shape)}));
    if (preallocated) {
      return call("ScatterND", {stack, item.term(inner.sizes(DType::I64, {1}, {counter})), item});
    }
    return concat({reshape(stack, concatenated({counter}, item.shape())), unsqueeze(item, {0})}, 0);
  }

  Builder& builder_;
  Size trips_;
  Terms initial_;
  std::vector<Type> types_;
  Shape binds_;
};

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
