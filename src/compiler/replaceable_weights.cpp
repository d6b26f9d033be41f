#include "compiler/replaceable_weights.h"

#include <algorithm>

#include "compiler/definitions.h"
#include "compiler/name_patterns.h"
#include "ir/editing.h"
#include "ir/stored.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

using Initializers = std::vector<std::pair<onnx::ModelFile*, const onnx::TensorProto*>>;

void add_initializers(onnx::ModelFile& file, const onnx::GraphProto& graph, Initializers& all) {
  for (const onnx::TensorProto& tensor : graph.initializers) all.emplace_back(&file, &tensor);
  for (const onnx::NodeProto& node : graph.nodes) {
    for (const onnx::AttributeProto& attribute : node.attributes) {
      if (attribute.graph) add_initializers(file, *attribute.graph, all);
    }
  }
}

Initializers initializers_in(std::span<NamedFile> graphs) {
  Initializers all;
  for (auto& [name, file] : graphs) {
    add_initializers(file, file.proto().graph, all);
    for (const onnx::FunctionProto& function : file.proto().functions) {
      add_initializers(file, function.body, all);
      for (const onnx::AttributeProto& fallback : function.defaults) {
        if (fallback.graph) add_initializers(file, *fallback.graph, all);
      }
    }
  }
  return all;
}

}  // namespace

void check_replaceable(const Options& options, std::span<const std::unique_ptr<Backend>> backends) {
  if (backends.size() > 1) fail("replaceable: the model must have one target");
  if (backends[0]->target().has_own_memory()) fail("replaceable: the target must be a CPU");
  if (options.shards > 1) fail("replaceable: the model cannot have shards");
  if (options.precision == "auto")
    fail("replaceable: what precision=\"auto\" measures would not hold for other weights");
}

ReplaceableWeights::ReplaceableWeights(std::span<NamedFile> graphs, const Options& options,
                                       const Registry& ops)
    : ops_(ops) {
  const Initializers all = initializers_in(graphs);
  Names names;
  for (const auto& [file, initializer] : all) names.emplace_back(initializer->name);
  const std::set<std::string> named(options.replaceable.begin(), options.replaceable.end());
  std::set<std::string> matched;
  for (const std::string& pattern : named) {
    const Names found = matching(pattern, names, "replaceable", "initializer");
    matched.insert(found.begin(), found.end());
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (matched.contains(names[i])) add(*all[i].first, *all[i].second, named.contains(names[i]));
  }
}

void ReplaceableWeights::add(onnx::ModelFile& file, const onnx::TensorProto& initializer,
                             bool is_named) {
  const std::string name(initializer.name);
  const Tensor value =
      in_context("initializer " + quote(name), [&] { return file.tensor(initializer); });
  const auto [entry, is_new] = numbers_.emplace(name, std::ssize(sources_));
  if (is_new) sources_.push_back({name, value, is_named});
  if (!identical(sources_[entry->second].value, value))
    fix(name, "different initializers have that name");
  if (value.dtype() == DType::StringId) fix(name, "it holds strings");
  if (value.size() == 0) fix(name, "it is empty");
}

Model ReplaceableWeights::settle(const std::function<Model()>& compile) {
  while (true) {
    recipes_.emplace(ops_);
    for (const Source& source : sources_) {
      if (source.is_named && !source.refusal.empty())
        fail("replaceable: {} cannot be replaced: {}", quote(source.name), source.refusal);
      recipes_->add_source(source.name, type_of(source.value));
    }
    has_fixed_more_ = false;
    try {
      return compile();
    } catch (const Error&) {
      if (!has_fixed_more_) throw;
    }
  }
}

void ReplaceableWeights::fix(std::string_view name, std::string_view reason) {
  const std::optional<int64_t> number = number_of(name);
  if (!number) return;
  sources_[*number].refusal = reason;
  has_fixed_more_ = true;
}

std::optional<Tensor> ReplaceableWeights::fix_behind(const Value* value) {
  const std::optional<std::vector<const Node*>> nodes = nodes_behind({value});
  // Integers that are mixed with sizes can be followed as sizes, but no other elements can.
  const auto is_fixed = [](const Node* node) { return is_static(*node); };
  if (!nodes || (is_float(value->dtype()) && !std::ranges::all_of(*nodes, is_fixed)))
    return std::nullopt;
  for (const int64_t number : replaceables_behind(value)) {
    fix(sources_[number].name, "it gives a shape, an axis or another setting of an operator");
    sources_[number].is_assumed = true;
  }
  if (!is_replaceable(value)) return std::nullopt;
  return sources_[number_of_replaceable(value)].value;
}

Variants ReplaceableWeights::import_with(const std::function<Variants()>& import) {
  assumes_literals_ = true;
  has_met_literal_ = false;
  Variants all = import();
  if (has_met_literal_) {
    for (Variant& variant : all.list) variant.assumes_literals = true;
    assumes_literals_ = false;
    Variants open = import();
    std::ranges::move(open.list, std::back_inserter(all.list));
    all.refusal = open.refusal;
  }
  if (has_fixed_more_) fail("a replaceable weight must be a constant");
  return all;
}

Value* ReplaceableWeights::stand_in(Builder& builder, std::string_view name) {
  const std::optional<int64_t> number = number_of(name);
  if (!number) return nullptr;
  Source& source = sources_[*number];
  if (!assumes_literals_ || source.is_named || !source.value.shape().empty())
    return recipes_->stand_in(builder, *number);
  source.is_assumed = has_met_literal_ = true;
  return nullptr;
}

std::optional<int64_t> ReplaceableWeights::number_of(std::string_view name) const {
  const auto found = numbers_.find(name);
  if (found == numbers_.end() || !sources_[found->second].refusal.empty()) return std::nullopt;
  return found->second;
}

Ints ReplaceableWeights::numbers_in(std::span<const PlannedGraph> graphs) const {
  Ints numbers;
  std::set<int64_t> seen;
  const auto note = [&](std::optional<int64_t> number) {
    if (number && seen.insert(*number).second) numbers.push_back(*number);
  };
  for (const PlannedGraph& graph : graphs) {
    for (const Variant& variant : graph.variants) {
      for (const Node* node : all_nodes(variant.compilation.graph.body())) {
        if (node->is("Replaceable")) note(number_of_replaceable(node->output()));
      }
      for (const GraphInput& input : variant.compilation.graph.inputs) {
        if (input.fallback) note(number_of(input.name));
      }
    }
  }
  return numbers;
}

// The file's own programs cannot do this, since its target may not be this machine.
std::map<int64_t, Tensor> ReplaceableWeights::first_values(const Ints& numbers,
                                                           const Options& options) const {
  std::map<int64_t, Tensor> values;
  if (numbers.empty()) return values;
  IrGraph graph = recipes_->graph_for(numbers);
  std::vector<Tensor> inputs;
  for (const GraphInput& input : graph.inputs)
    inputs.push_back(sources_[numbers_.at(input.name)].value);
  const std::vector<Tensor> results = evaluator_for(options)(std::move(graph), inputs);
  for (std::size_t i = 0; i < numbers.size(); ++i) values[numbers[i]] = results[i];
  return values;
}

void ReplaceableWeights::store(int64_t number, WeightPool& pool) {
  sources_[number].offset = pool.add_replaceable(number, sources_[number].value);
}

void ReplaceableWeights::store_assumed(WeightPool& pool) {
  for (int64_t number = 0; number < std::ssize(sources_); ++number) {
    Source& source = sources_[number];
    if (!source.is_assumed) continue;
    source.assumed_offset = pool.add(source.value);
    if (source.refusal.empty()) store(number, pool);
  }
}

std::vector<PlannedPreparation> ReplaceableWeights::place(std::span<const PlannedGraph> graphs,
                                                          const Pipeline& pipeline,
                                                          WeightPool& pool) {
  const auto is_source = [&](int64_t number) { return number < std::ssize(sources_); };
  const Ints numbers = numbers_in(graphs);
  Ints prepared = numbers;
  std::erase_if(prepared, is_source);
  const std::map<int64_t, Tensor> values = first_values(prepared, pipeline.options());

  struct Group {
    Ints numbers;
    Ints offsets;
  };
  std::map<std::set<int64_t>, Group> by_sources;
  for (const int64_t number : numbers) {
    if (is_source(number)) {
      store(number, pool);
      continue;
    }
    Group& group = by_sources[recipes_->sources_of(number)];
    group.numbers.push_back(number);
    group.offsets.push_back(pool.add_replaceable(number, values.at(number)));
  }

  store_assumed(pool);

  const Options plain = folding_options(pipeline.options());
  const RuleSet rules = rules_for(plain, pipeline.backend());
  const Pipeline folding(plain, pipeline.backend(), ops_, rules);
  std::vector<PlannedPreparation> preparations;
  preparations.reserve(by_sources.size());
  for (const auto& [sources, group] : by_sources) {
    // Replacing one needs the others.
    if (sources.size() > 1) {
      for (const int64_t source : sources) store(source, pool);
    }
    preparations.push_back({{Compilation(recipes_->graph_for(group.numbers)), {}}, group.offsets});
    folding.run(preparations.back().variant.compilation);
  }
  return preparations;
}

std::vector<std::unique_ptr<plan::NamedWeightT>> ReplaceableWeights::describe() const {
  std::vector<std::unique_ptr<plan::NamedWeightT>> all;
  for (const Source& source : sources_) {
    plan::NamedWeightT& weight = *all.emplace_back(std::make_unique<plan::NamedWeightT>());
    weight.name = source.name;
    weight.dtype = static_cast<int>(source.value.dtype());
    weight.shape = source.value.shape();
    weight.offset = source.offset;
    weight.assumed_offset = source.assumed_offset;
    weight.refusal = source.refusal;
  }
  return all;
}

}  // namespace tenon
