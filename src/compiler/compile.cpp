// Compiling a model: each variant of each graph, for each rank and each target, into one file.
#include "compiler/compile.h"

#include <algorithm>

#include "compiler/assemble.h"
#include "compiler/cache.h"
#include "compiler/definitions.h"
#include "compiler/precision/samples.h"
#include "compiler/precision/search.h"
#include "compiler/ranks.h"
#include "compiler/replaceable_weights.h"
#include "compiler/variants.h"
#include "runtime/variant_supply.h"
#include "support/error.h"
#include "support/host.h"
#include "support/lasting_interrupt.h"

namespace tenon {
namespace {

Variants import_for_each_rank(onnx::ModelFile& file, const Registry& ops,
                              const Pipeline& pipeline) {
  Variants all = import_variants(file, ops, pipeline);
  const int ranks = ranks_to_split_over(all.list.back().compilation.graph, pipeline.options());
  for (int rank = 1; rank < ranks; ++rank) {
    for (Variant& variant : import_variants(file, ops, pipeline).list) {
      variant.compilation.rank = rank;
      all.list.push_back(std::move(variant));
    }
  }
  for (Variant& variant : all.list) variant.compilation.ranks = ranks;
  return all;
}

void drop_general_variants(std::vector<Variant>& variants) {
  std::vector<Variant> kept;
  for (std::size_t i = 0; i < variants.size(); i += 2) kept.push_back(std::move(variants[i]));
  variants = std::move(kept);
}

PlannedGraph plan_graph(NamedFile& source, const Registry& ops, const Pipeline& pipeline,
                        const PrecisionPlan& precision) {
  onnx::ModelFile& file = source.file;
  const auto import = [&] { return import_for_each_rank(file, ops, pipeline); };
  auto [variants, refusal] =
      pipeline.replaceable() != nullptr ? pipeline.replaceable()->import_with(import) : import();
  std::vector<Compilation*> compilations;
  compilations.reserve(variants.size());
  for (Variant& variant : variants) {
    variant.compilation.precision = &precision;
    compilations.push_back(&variant.compilation);
  }
  pipeline.weights().set_files(file.mapped_files());
  pipeline.run(compilations);
  const int ranks = compilations[0]->ranks;
  if (ranks > 1 && std::ssize(variants) > ranks &&
      !have_equal_state(compilations[0]->graph, compilations[1]->graph)) {
    refusal = "it would split the state in another way";
    drop_general_variants(variants);
  }
  const std::string limitation =
      fmt::format(" (the general form of the model could not be compiled: {})", refusal);
  return {std::move(variants), source.name, refusal.empty() ? "" : limitation};
}

bool runs_here(const Backend& backend) {
  const Requirements needs = backend.requirements();
  return needs.architecture == host_architecture() && missing_on_host(needs.features).empty();
}

/// With "auto", the trials have one variant and one rank, and run on this machine.
PrecisionPlan plan_precision(onnx::ModelFile& file, const Options& options, const Backend& target) {
  const bool lowers =
      options.opt_level > 0 && std::ranges::count(options.disable, "choose_algorithms") == 0;
  if (options.precision != "auto" || !lowers) return PrecisionPlan(options);
  const Backend& backend = runs_here(target) ? target : host_backend();
  Options own = options;
  own.shards = 1;
  own.on_stage = nullptr;
  own.donate.clear();
  own.alias.clear();
  InputShapes shapes;
  for (const auto& [name, tensor] : options.samples.at(0)) shapes[name] = tensor.shape();
  const auto compile_case = [&](bool expected_case, const PrecisionPlan& plan, const Probe& probe) {
    const auto [ops, rules] = definitions_with(own, backend, plan);
    const Pipeline pipeline(own, backend, ops, rules);
    std::vector<Variant> variants;
    variants.push_back(import_variant(file, ops, pipeline, shapes, expected_case));
    variants[0].compilation.precision = &plan;
    variants[0].compilation.probe = probe;
    pipeline.weights().set_files(file.mapped_files());
    pipeline.run(variants[0].compilation);
    return assemble(std::move(variants), pipeline);
  };
  return choose_precision(options, compile_case);
}

/// In a list of targets, a disabled rule may be one that only some other back end has.
Options without_foreign_rules(Options options, const Definitions& own,
                              std::span<const Definitions> all) {
  std::erase_if(options.disable, [&](const std::string& name) {
    const auto has_rule = [&](const Definitions& definitions) {
      return std::ranges::count(definitions.rules.all(), name, &RuleDefinition::name) != 0;
    };
    return !has_rule(own) && std::ranges::any_of(all, has_rule);
  });
  return options;
}

void compile_target(Sources& sources, const Options& options, const Backend& backend,
                    Definitions& definitions, const std::shared_ptr<WeightMemory>& memory,
                    ReplaceableWeights* replaceable, Assembly& assembly) {
  if (sources.graphs().size() > 1 && backend.target().has_own_memory())
    fail("a model of several graphs runs only on a CPU");
  const PrecisionPlan precision = plan_precision(sources.graphs()[0].file, options, backend);
  if (!precision.layers.empty()) definitions = definitions_with(options, backend, precision);
  std::vector<PlannedGraph> graphs;
  for (NamedFile& source : sources.graphs()) {
    const Options own = sources.options_for(source, options);
    const Pipeline pipeline(own, backend, definitions.ops, definitions.rules, memory, replaceable);
    graphs.push_back(in_context(Sources::context_of(source), [&] {
      return plan_graph(source, definitions.ops, pipeline, precision);
    }));
  }
  assembly.add_target(
      std::move(graphs),
      Pipeline(options, backend, definitions.ops, definitions.rules, memory, replaceable),
      precision);
}

Model compile_once(Sources& sources, const Options& options) {
  const LastingInterrupt interrupt;
  const std::vector<std::unique_ptr<Backend>> backends = backends_for(options.target);
  std::vector<Definitions> definitions;
  definitions.reserve(backends.size());
  for (const auto& backend : backends) definitions.push_back(definitions_with(options, *backend));
  if (!options.replaceable.empty()) check_replaceable(options, backends);
  check_samples(options);
  const auto compile_targets = [&](ReplaceableWeights* replaceable) {
    const auto memory = std::make_shared<WeightMemory>();
    Assembly assembly;
    for (std::size_t i = 0; i < backends.size(); ++i) {
      compile_target(sources, without_foreign_rules(options, definitions[i], definitions),
                     *backends[i], definitions[i], memory, replaceable, assembly);
    }
    return std::move(assembly).finish(options, *memory);
  };
  const auto compile_all = [&] {
    if (options.replaceable.empty()) return compile_targets(nullptr);
    ReplaceableWeights replaceable(sources.graphs(), options, definitions[0].ops);
    return replaceable.settle([&] { return compile_targets(&replaceable); });
  };
  // What a file that changed meanwhile has led to, a model or an error, must not be taken as true.
  const auto require_unchanged = [&] {
    for (const NamedFile& source : sources.graphs())
      in_context(Sources::context_of(source), [&] { source.file.require_unchanged(); });
  };
  const auto compile_unchanged = [&] {
    std::optional<Model> model;
    try {
      model = compile_all();
    } catch (const Error&) {
      require_unchanged();
      throw;
    }
    require_unchanged();
    return *std::move(model);
  };
  const auto add_sources = [&](Digest& digest) {
    for (auto& [name, file] : sources.graphs()) {
      digest.add(name);
      file.for_each_piece([&](std::span<const std::byte> piece) { digest.add(piece); });
    }
  };
  return options.cache ? compile_through_cache(add_sources, options, compile_unchanged)
                       : compile_unchanged();
}

/// For a later compile. By then the caller may have changed its tensors, and no longer listens.
Options kept(Options options) {
  const auto own = [](std::map<std::string, Tensor>& tensors) {
    for (auto& [name, tensor] : tensors) tensor = Tensor::copy_of(tensor.view());
  };
  own(options.constants);
  std::ranges::for_each(options.samples, own);
  options.on_stage = nullptr;
  options.on_progress = nullptr;
  return options;
}

}  // namespace

// The model keeps its sources only if a run may need another variant.
Model compile(std::vector<NamedFile> graphs, const Options& options) {
  const auto sources = std::make_shared<Sources>(std::move(graphs), options);
  Model model = compile_once(*sources, options);
  if (!VariantSupply::is_of_use_to(model)) return model;
  VariantSupply::attach(model,
                        [sources, first = kept(options)](const std::vector<InputShapes>& runs) {
                          Options wider = first;
                          wider.variants = concatenated(first.variants, runs);
                          return compile_once(*sources, wider);
                        });
  return model;
}

std::vector<std::string> all_stage_names() {
  return concatenated(concatenated({"import"}, Pipeline::stage_names()), {"generate_code"});
}

Model compile(onnx::ModelFile file, const Options& options) {
  std::vector<NamedFile> graphs;
  graphs.push_back({"", std::move(file)});
  return compile(std::move(graphs), options);
}

Model compile(std::span<const std::byte> onnx, const Options& options) {
  return compile(onnx::ModelFile::from_bytes(onnx), options);
}

}  // namespace tenon
