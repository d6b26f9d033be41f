#include "compiler/sources.h"

#include <algorithm>

#include "compiler/name_patterns.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

using NameSet = std::set<std::string, std::less<>>;

struct PortNames {
  NameSet inputs;
  NameSet outputs;
  NameSet sizes;

  void add(const onnx::GraphProto& graph) {
    for (const onnx::ValueInfoProto& output : graph.outputs) outputs.emplace(output.name);
    for (const onnx::ValueInfoProto& input : graph.inputs) {
      inputs.emplace(input.name);
      for (const auto& dimension : input.shape.value_or(std::vector<onnx::Dimension>()))
        sizes.emplace(dimension.label);
    }
  }
};

PortNames names_in(std::span<const NamedFile> graphs) {
  PortNames names;
  for (const NamedFile& graph : graphs) names.add(graph.file.proto().graph);
  return names;
}

void check_names(std::span<const NamedFile> graphs) {
  if (graphs.empty()) fail("there is no graph to compile");
  NameSet names;
  for (const NamedFile& graph : graphs) {
    if (graph.name.empty() && graphs.size() > 1) fail("each of several graphs needs a name");
    if (!names.insert(graph.name).second) fail("two graphs are named {}", quote(graph.name));
  }
}

void refuse_options_for_one_graph(const Options& options) {
  for (const auto& [name, is_given] : {std::pair{"outputs", !options.outputs.empty()},
                                       {"donate", !options.donate.empty()},
                                       {"alias", !options.alias.empty()},
                                       {"keep_dtype", !options.keep_dtype.empty()},
                                       {"shards", options.shards != 1},
                                       {"precision=\"auto\"", options.precision == "auto"}}) {
    if (is_given) fail("the option {} is for a model of one graph", name);
  }
}

/// Those of a decoder's cache.
std::map<std::string, std::string> aliases_of(const NamedFile& graph) {
  const auto& conversion = graph.file.conversion();
  return conversion ? conversion->aliases : std::map<std::string, std::string>();
}

bool computes(const onnx::GraphProto& graph, onnx::Text name) {
  const auto gives = [&](const auto& node) { return std::ranges::count(node.outputs, name) != 0; };
  return std::ranges::any_of(graph.nodes, gives);
}

bool can_be_one_variable(const Type& a, const Type& b) {
  const auto agree = [](const Size& x, const Size& y) {
    return x == y || !x.is_constant() || !y.is_constant();
  };
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, agree);
}

}  // namespace

Sources::Sources(std::vector<NamedFile> graphs, const Options& options)
    : graphs_(std::move(graphs)) {
  check_names(graphs_);
  const auto has_cache = [](const NamedFile& graph) { return !aliases_of(graph).empty(); };
  if (options.kv_cache != Options().kv_cache && std::ranges::none_of(graphs_, has_cache))
    fail("the option kv_cache is for a decoder from a GGUF file or a Hugging Face folder");
  if (graphs_.size() == 1) return;
  refuse_options_for_one_graph(options);
  share_variables(options);
}

void Sources::share_variables(const Options& options) {
  const PortNames all = names_in(graphs_);
  state_ = expand_pairs(options.state, {all.outputs.begin(), all.outputs.end()},
                        {all.inputs.begin(), all.inputs.end()}, "state");
  std::set<onnx::Text> variables;
  for (auto& [name, file] : graphs_) {
    for (const onnx::ValueInfoProto& output : file.proto().graph.outputs) {
      const auto pair = state_.find(std::string(output.name));
      if (pair != state_.end()) file.add_variable(pair->first, pair->second);
    }
    for (const auto& [next, input] : file.proto().graph.variables) variables.insert(input);
  }
  for (auto& [name, file] : graphs_) {
    std::set<onnx::Text> unassigned = variables;
    for (const auto& [next, input] : file.proto().graph.variables) unassigned.erase(input);
    for (const onnx::ValueInfoProto& input : file.proto().graph.inputs) {
      if (!unassigned.contains(input.name)) continue;
      if (computes(file.proto().graph, input.name)) {
        fail("graph {} has an input and a result with the name of the variable {}", quote(name),
             quote(input.name));
      }
      file.add_variable(input.name, input.name);
    }
  }
}

// A name that no graph has stays, so that the first graph refuses it.
Options Sources::options_for(const NamedFile& graph, Options options) const {
  for (const auto& [output, input] : aliases_of(graph)) {
    options.alias.emplace(output, input);
    if (!options.outputs.empty()) options.outputs.push_back(output);
  }
  if (graphs_.size() == 1) return options;
  const PortNames own = names_in({&graph, 1});
  const PortNames all = names_in(graphs_);
  const auto is_anothers = [&](NameSet PortNames::* kind) {
    return [&, kind](const auto& entry) {
      return (all.*kind).contains(entry.first) && !(own.*kind).contains(entry.first);
    };
  };
  const auto is_anothers_input = is_anothers(&PortNames::inputs);
  std::erase_if(options.dims, is_anothers(&PortNames::sizes));
  std::erase_if(options.last, is_anothers(&PortNames::outputs));
  std::erase_if(options.shapes, is_anothers_input);
  std::erase_if(options.constants, is_anothers_input);
  std::erase_if(options.variants, [&](const InputShapes& shapes) {
    return std::ranges::any_of(shapes, is_anothers_input);
  });
  if (is_anothers_input(std::pair(options.skip_padding, 0))) options.skip_padding.clear();
  options.state.clear();
  return options;
}

std::string Sources::context_of(const NamedFile& graph) {
  return graph.name.empty() ? "" : "graph " + quote(graph.name);
}

void check_variables(std::span<const IrGraph* const> graphs) {
  std::multimap<std::string_view, std::pair<const GraphInput*, const Type*>> seen;
  for (const IrGraph* graph : graphs) {
    const std::vector<Value*> parameters = graph->body().parameters();
    for (const GraphOutput& output : graph->outputs) {
      if (output.kind != GraphOutput::Kind::State) continue;
      const GraphInput& input = graph->inputs[output.input];
      const Type& type = parameters[output.input]->type;
      for (auto [other, end] = seen.equal_range(input.name); other != end; ++other) {
        const auto [other_input, other_type] = other->second;
        if (!can_be_one_variable(*other_type, type)) {
          fail("the variable {} is {} in one graph, and {} in another", quote(input.name),
               other_type->str(), type.str());
        }
        if (input.fallback && other_input->fallback &&
            !identical(*input.fallback, *other_input->fallback))
          fail("the graphs give the variable {} different initial values", quote(input.name));
      }
      seen.emplace(input.name, std::pair(&input, &type));
    }
  }
}

}  // namespace tenon
