#include "compiler/interface.h"

#include <algorithm>

#include "compiler/name_patterns.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

using Kind = GraphOutput::Kind;
using Port = Interface::Port;

Names names_of(const std::vector<onnx::ValueInfoProto>& infos) {
  Names names;
  for (const onnx::ValueInfoProto& info : infos) names.emplace_back(info.name);
  return names;
}

}  // namespace

Interface interface_of(const onnx::GraphProto& model, const Options& options) {
  const Names inputs = names_of(model.inputs);
  const Names declared = names_of(model.outputs);
  const Names returned = options.outputs.empty() ? declared : options.outputs;
  Names keepable = declared;
  std::ranges::copy_if(options.outputs, std::back_inserter(keepable),
                       [&](const auto& name) { return std::ranges::count(declared, name) == 0; });
  const auto aliases = expand_pairs(options.alias, returned, inputs, "alias");
  auto states = expand_pairs(options.state, keepable, inputs, "state");
  states.insert(model.variables.begin(), model.variables.end());

  const std::set declared_inputs(inputs.begin(), inputs.end());
  Interface interface;
  std::set<std::string> seen;
  for (const std::string& name : returned) {
    // State is returned as well only if it is asked for by name.
    const bool is_next_state = states.contains(name) && states[name] != name;
    if (!seen.insert(name).second ||
        (is_next_state && options.outputs.empty() && !aliases.contains(name)))
      continue;
    const auto alias = aliases.find(name);
    interface.outputs.push_back(alias == aliases.end() ? Port{name, Kind::Returned, ""}
                                                       : Port{name, Kind::Alias, alias->second});
  }
  for (const auto& [output, input] : states)
    interface.outputs.push_back({output, Kind::State, input, !declared_inputs.contains(input)});

  std::set<std::string> claimed;
  for (const Port& port : interface.outputs) {
    if (port.kind != Kind::Returned && !claimed.insert(port.input).second) {
      fail("two outputs cannot both go to the input {}", quote(port.input));
    }
  }
  for (const std::string& pattern : options.donate) {
    for (const std::string& name : matching(pattern, inputs, "donate", "input"))
      interface.donated.insert(name);
  }
  return interface;
}

}  // namespace tenon
