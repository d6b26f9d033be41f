#include "compiler/interface.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

using Names = std::vector<std::string>;
using Kind = GraphOutput::Kind;
using Port = Interface::Port;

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

}  // namespace

Interface interface_of(const onnx::GraphProto& model, const Options& options) {
  const Names inputs = names_of(model.inputs);
  const Names declared = names_of(model.outputs);
  const Names returned = options.outputs.empty() ? declared : options.outputs;
  Names keepable = declared;
  std::ranges::copy_if(options.outputs, std::back_inserter(keepable),
                       [&](const auto& name) { return std::ranges::count(declared, name) == 0; });
  const auto aliases = expand_pairs(options.alias, returned, inputs, "alias");
  const auto states = expand_pairs(options.state, keepable, inputs, "state");

  Interface interface;
  std::set<std::string> seen;
  for (const std::string& name : returned) {
    // State is returned as well only if it is asked for by name.
    if (!seen.insert(name).second ||
        (states.contains(name) && options.outputs.empty() && !aliases.contains(name)))
      continue;
    const auto alias = aliases.find(name);
    interface.outputs.push_back(alias == aliases.end() ? Port{name, Kind::Returned, ""}
                                                       : Port{name, Kind::Alias, alias->second});
  }
  for (const auto& [output, input] : states)
    interface.outputs.push_back({output, Kind::State, input});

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
