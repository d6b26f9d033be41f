// Branches, loops and other subgraphs, and how variables pass through them.
#include <algorithm>

#include "frontends/builder/graph_state.h"
#include "frontends/onnx/compounds.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

using State = Graph::State;
using Texts = State::Texts;
using onnx::Text;

struct Traced {
  onnx::GraphProto graph;
  Texts results;
  /// At its end.
  State::Contents contents;
};

/// A literal takes the type of the value in its place in `like`, if there is one.
Texts resolve_all(State& state, const Graph::Operands& operands,
                  const std::vector<DType>& like = {}) {
  Texts names;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    names.push_back(
        state.resolve(operands[i], i < like.size() ? std::optional(like[i]) : std::nullopt));
  }
  return names;
}

std::vector<DType> dtypes_of(State& state, const Texts& names) {
  std::vector<DType> dtypes;
  for (const Text name : names) dtypes.push_back(state.dtype_of(name));
  return dtypes;
}

/// Refuses anything but one element of that type.
Text one_element(State& state, const Graph::Operand& operand, DType dtype, std::string_view role) {
  const Text name = state.resolve(operand, dtype);
  const Value* value = state.checker.find(name);
  const auto is_not_one = [](const Size& size) { return equals(size, 1).is_impossible(); };
  if (state.dtype_of(name) != dtype ||
      (!onnx::is_compound(value) && std::ranges::any_of(value->shape(), is_not_one)))
    fail("{} must be one {}, not {}", role, name_of(dtype), state.type_of(name));
  return name;
}

Text ask(State& state, const Graph::Body& condition, const Texts& carried) {
  const Graph::Operands answer = condition(state.handles(carried));
  if (answer.size() != 1) fail("a loop's condition must return one value, not {}", answer.size());
  return one_element(state, answer[0], DType::Bool, "a loop's condition");
}

/// The last of `results` are the new contents of `assigned`. Returns the others.
Graph::Values take_assignments(State& state, Texts results, const Texts& assigned) {
  for (std::size_t i = assigned.size(); i-- > 0; results.pop_back())
    state.contents[assigned[i]] = results.back();
  return state.handles(results);
}

struct Branch : Traced {
  /// Until both branches are known, a literal among these has no entry in `results`.
  Graph::Operands returned;
  std::vector<std::optional<DType>> dtypes;
  std::vector<std::string> types;
};

Branch trace_branch(State& state, const Graph::Body& body) {
  State::Block block(state);
  Branch branch;
  if (body) branch.returned = body({});
  for (const Graph::Operand& operand : branch.returned) {
    const bool is_literal = std::holds_alternative<Graph::Operand::Literal>(operand.content);
    const Text name = branch.results.emplace_back(is_literal ? "" : state.resolve(operand));
    branch.dtypes.push_back(is_literal ? std::nullopt : std::optional(state.dtype_of(name)));
    branch.types.push_back(is_literal ? "literal" : state.type_of(name));
  }
  branch.graph = block.take_nodes();
  branch.contents = state.contents;
  return branch;
}

/// Gives each literal the type of what the other branch returns in its place.
void match_results(State& state, Branch& yes, Branch& no) {
  const auto refuse = [&] {
    fail("the branches of if_else return ({}) and ({})", join(yes.types, ", "),
         join(no.types, ", "));
  };
  if (yes.results.size() != no.results.size()) refuse();
  for (std::size_t i = 0; i < yes.results.size(); ++i) {
    if (!yes.dtypes[i] && !no.dtypes[i]) {
      const Texts both = state.resolve_inputs({yes.returned[i], no.returned[i]}, "Equal");
      yes.results[i] = both[0];
      no.results[i] = both[1];
    } else if (!yes.dtypes[i]) {
      yes.results[i] = state.resolve(yes.returned[i], no.dtypes[i]);
    } else if (!no.dtypes[i]) {
      no.results[i] = state.resolve(no.returned[i], yes.dtypes[i]);
    } else if (yes.dtypes[i] != no.dtypes[i]) {
      refuse();
    }
  }
}

/// The body's inputs are the counter, the condition and the carried values, and its results the
/// next condition, the next values and what it collects. Each variable starts as `entry` says.
Traced trace_body(State& state, const Texts& initial, const Graph::Body& body,
                  const Graph::Body& condition, State::Contents& entry) {
  State::Block block(state);
  std::vector<onnx::ValueInfoProto> inputs{
      state.record_type(state.fresh_name("iteration"), Graph::TensorType{DType::I64, {}}),
      state.record_type(state.fresh_name("condition"), Graph::TensorType{DType::Bool, {}})};
  for (const onnx::ValueInfoProto& input : inputs) state.checker.add_parameter(input);
  const auto parameter_like = [&](Text example) {
    const Text name = state.fresh_name("carried");
    state.checker.add_parameter_like(name, example);
    return name;
  };
  Texts parameters{inputs[0].name};
  for (const Text value : initial)
    inputs.push_back({.name = parameters.emplace_back(parameter_like(value))});
  for (auto& [variable, content] : state.contents) content = parameter_like(content);
  entry = state.contents;

  const std::vector<DType> dtypes = dtypes_of(state, initial);
  const Texts results = resolve_all(state, body(state.handles(parameters)), dtypes);
  if (results.size() < initial.size())
    fail("a loop carries {} values, but its body returns {}", initial.size(), results.size());
  const Text goes_on =
      condition ? ask(state, condition, part(results, 0, std::ssize(initial))) : inputs[1].name;
  Traced traced{block.take_nodes(), concatenated({goes_on}, results), state.contents};
  traced.graph.inputs = std::move(inputs);
  return traced;
}

}  // namespace

State::Block::Block(State& state) : state_(state), before_(state.contents) {
  state.checker.open_subgraph();
  state.builder.open_subgraph();
  state.blocks.push_back(state.next_number++);
}

State::Block::~Block() {
  state_.blocks.pop_back();
  state_.builder.close_subgraph();
  state_.checker.close_subgraph();
  state_.contents = std::move(before_);
}

onnx::GraphProto State::Block::take_nodes() {
  onnx::GraphProto graph = state_.builder.close_subgraph();
  state_.builder.open_subgraph();
  return graph;
}

onnx::AttributeProto graph_attribute(Text name, onnx::GraphProto graph, const Texts& results) {
  for (const Text result : results) graph.outputs.push_back({.name = result});
  return {.name = name,
          .type = onnx::AttributeProto::GraphValue,
          .graph = std::make_shared<onnx::GraphProto>(std::move(graph))};
}

onnx::AttributeProto State::record_subgraph(const std::string& name, const Subgraph& subgraph) {
  const Contents before = contents;
  Block block(*this);
  std::vector<onnx::ValueInfoProto> inputs;
  Values parameters;
  for (const TensorType& type : subgraph.parameters) {
    checker.add_parameter(inputs.emplace_back(record_type(fresh_name(name), type)));
    parameters.push_back(handle(inputs.back().name));
  }
  const Texts results = resolve_all(*this, subgraph.body(parameters));
  if (contents != before) fail("attribute {} assigns a variable; use if_else or loop", name);
  onnx::GraphProto graph = block.take_nodes();
  graph.inputs = std::move(inputs);
  return graph_attribute(builder.keep(name), std::move(graph), results);
}

Graph::Values Graph::if_else(const Operand& condition, const Body& then_branch,
                             const Body& else_branch) {
  State& state = *state_;
  const Text test = one_element(state, condition, DType::Bool, "the condition of if_else");
  Branch yes = trace_branch(state, then_branch);
  Branch no = trace_branch(state, else_branch);
  match_results(state, yes, no);

  Texts assigned;
  for (const auto& [variable, content] : state.contents) {
    if (yes.contents[variable] == content && no.contents[variable] == content) continue;
    assigned.push_back(variable);
    for (Branch* side : {&yes, &no}) side->results.push_back(side->contents[variable]);
  }
  if (yes.results.empty()) return {};
  return state.in_call("if_else", {condition}, [&] {
    const Texts results =
        state.add("If", {test},
                  {graph_attribute("then_branch", std::move(yes.graph), yes.results),
                   graph_attribute("else_branch", std::move(no.graph), no.results)},
                  yes.results.size());
    return take_assignments(state, results, assigned);
  });
}

Graph::Values Graph::loop(const Operand& trips, const Operands& initial, const Body& body,
                          const Body& condition) {
  State& state = *state_;
  const bool has_limit = !std::holds_alternative<std::monostate>(trips.content);
  if (!has_limit && !condition) fail("a loop needs a number of trips or a condition");
  const Text limit = has_limit ? one_element(state, trips, DType::I64, "a loop's trips") : "";
  const Texts first = resolve_all(state, initial);
  Texts inputs = concatenated({limit, condition ? ask(state, condition, first) : ""}, first);
  State::Contents entry;
  Traced traced = trace_body(state, first, body, condition, entry);

  // A variable that the body assigns is carried too, after the caller's values.
  const int64_t count = std::ssize(first);
  Texts next = part(traced.results, 0, 1 + count);
  Texts assigned;
  for (const auto& [variable, parameter] : entry) {
    const Text outside = state.contents[variable];
    if (traced.contents[variable] == parameter) {
      traced.graph.nodes.push_back(
          {.name = parameter, .op_type = "Identity", .inputs = {outside}, .outputs = {parameter}});
      continue;
    }
    assigned.push_back(variable);
    inputs.push_back(outside);
    traced.graph.inputs.push_back({.name = parameter});
    next.push_back(traced.contents[variable]);
  }
  next = concatenated(next, part(traced.results, 1 + count));
  if (next.size() == 1) return {};
  return state.in_call("loop", initial, [&] {
    Texts results = state.add(
        "Loop", inputs, {graph_attribute("body", std::move(traced.graph), next)}, next.size() - 1);
    std::ranges::rotate(results.begin() + count, results.begin() + count + std::ssize(assigned),
                        results.end());
    return take_assignments(state, results, assigned);
  });
}

}  // namespace tenon
