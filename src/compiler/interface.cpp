#include "compiler/interface.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "tenon/ops/term.h"

namespace tenon {
namespace {

using Names = std::vector<std::string>;
using Kind = GraphOutput::Kind;

/// The text that each `*` stands for, if `name` fits `pattern`.
std::optional<Names> match_name(std::string_view pattern, std::string_view name) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return pattern == name ? std::optional(Names()) : std::nullopt;
  if (!name.starts_with(pattern.substr(0, star))) return std::nullopt;
  for (std::size_t end = star; end <= name.size(); ++end) {
    if (const std::optional<Names> rest = match_name(pattern.substr(star + 1), name.substr(end))) {
      return concatenated({std::string(name.substr(star, end - star))}, *rest);
    }
  }
  return std::nullopt;
}

Names matching(const std::string& pattern, const Names& names, std::string_view option,
               std::string_view noun) {
  Names found;
  std::ranges::copy_if(names, std::back_inserter(found),
                       [&](const auto& name) { return match_name(pattern, name).has_value(); });
  if (found.empty()) {
    fail("{}: no {} matches {}; the model has {}", option, noun, quote(pattern),
         join(names, ", ", quote));
  }
  return found;
}

/// From each output to its input.
std::map<std::string, std::string> expand_pairs(const std::map<std::string, std::string>& patterns,
                                                const Names& outputs, const Names& inputs,
                                                std::string_view option) {
  std::map<std::string, std::string> pairs;
  for (const auto& pair : patterns) {
    const Names candidates = matching(pair.second, inputs, option, "input");
    for (const std::string& output : matching(pair.first, outputs, option, "output")) {
      const auto input =
          std::ranges::find(candidates, match_name(pair.first, output),
                            [&](const std::string& name) { return match_name(pair.second, name); });
      if (input == candidates.end())
        fail("{}: no input matches {} for the output {}", option, quote(pair.second),
             quote(output));
      if (!pairs.emplace(output, *input).second)
        fail("{}: the output {} is named twice", option, quote(output));
    }
  }
  return pairs;
}

Names names_of(const std::vector<onnx::ValueInfoProto>& infos) {
  Names names;
  for (const onnx::ValueInfoProto& info : infos) names.emplace_back(info.name);
  return names;
}

/// Spells the result's sizes as the input's, wherever they have to be equal.
Value* fit(Graph& graph, Value* result, const Value& input, const GraphOutput& output) {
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

bool is_state(const Graph& graph, int input) {
  return std::ranges::any_of(graph.outputs, [&](const GraphOutput& output) {
    return output.kind == Kind::State && output.input == input;
  });
}

Interface::Interface(const onnx::GraphProto& model, const Options& options) {
  const Names inputs = names_of(model.inputs);
  const Names declared = names_of(model.outputs);
  const Names returned = options.outputs.empty() ? declared : options.outputs;
  Names keepable = declared;
  std::ranges::copy_if(options.outputs, std::back_inserter(keepable),
                       [&](const auto& name) { return std::ranges::count(declared, name) == 0; });
  const auto aliases = expand_pairs(options.alias, returned, inputs, "alias");
  const auto states = expand_pairs(options.state, keepable, inputs, "state");

  std::set<std::string> seen;
  for (const std::string& name : returned) {
    // State is returned as well only if it is asked for by name.
    if (!seen.insert(name).second ||
        (states.contains(name) && options.outputs.empty() && !aliases.contains(name)))
      continue;
    const auto alias = aliases.find(name);
    outputs_.push_back(alias == aliases.end() ? Port{name, Kind::Returned, ""}
                                              : Port{name, Kind::Alias, alias->second});
  }
  for (const auto& [output, input] : states) outputs_.push_back({output, Kind::State, input});

  std::set<std::string> claimed;
  for (const Port& port : outputs_) {
    if (port.kind != Kind::Returned && !claimed.insert(port.input).second) {
      fail("two outputs cannot both go to the input {}", quote(port.input));
    }
  }
  for (const std::string& pattern : options.donate) {
    for (const std::string& name : matching(pattern, inputs, "donate", "input"))
      donated_.insert(name);
  }
}

std::vector<std::string> Interface::output_names() const {
  Names names;
  for (const Port& port : outputs_) names.push_back(port.name);
  return names;
}

std::set<std::string> Interface::written_inputs() const {
  std::set<std::string> names = donated_;
  for (const Port& port : outputs_) {
    if (port.kind != Kind::Returned) names.insert(port.input);
  }
  return names;
}

void Interface::apply(Graph& graph) const {
  const auto number_of = [&](const std::string& name) {
    const auto input = std::ranges::find(graph.inputs, name, &GraphInput::name);
    if (input == graph.inputs.end())
      fail("the input {} is a constant, and cannot be overwritten", quote(name));
    return static_cast<int>(input - graph.inputs.begin());
  };
  for (const std::string& name : donated_) graph.inputs[number_of(name)].donated = true;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].kind == Kind::Returned) continue;
    GraphOutput& output = graph.outputs[i];
    if (std::ranges::count(graph.compound_outputs, output.name, &CompoundPort::name) != 0) {
      fail("output {}: only a tensor of numbers can be an alias or state", quote(output.name));
    }
    output.kind = outputs_[i].kind;
    output.input = number_of(outputs_[i].input);
    graph.body().yield().set_input(
        i, fit(graph, graph.body().results()[i], *graph.body().parameters()[output.input], output));
  }
  // The caller must give what the model overwrites. State keeps its default, as its initial value.
  for (const std::string& name : written_inputs()) {
    if (!is_state(graph, number_of(name))) graph.inputs[number_of(name)].fallback.reset();
  }
}

}  // namespace tenon
