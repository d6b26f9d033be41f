// Compiling an ONNX model. A model allows more runs than its author had in mind: dimensions with
// one name may differ, and defaults may be overridden. So the expected case is compiled on its own,
// and if that leaves any run out, a general variant goes into the same file behind it.
#include "compiler/compile.h"

#include <algorithm>

#include "compiler/assemble.h"
#include "compiler/cache.h"
#include "compiler/definitions.h"
#include "compiler/interface.h"
#include "compiler/precision/samples.h"
#include "compiler/precision/search.h"
#include "compiler/ranks.h"
#include "support/error.h"
#include "support/host.h"
#include "support/lasting_interrupt.h"

namespace tenon {
namespace {

struct Import {
  Variant variant;
  /// Whether it leaves out some runs that the model allows.
  bool is_specialised;
};

Import import_variant(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline,
                      bool expected_case) {
  const Options& options = pipeline.options();
  Interface interface = interface_of(file.proto().graph, options);
  onnx::Imported imported{Graph(ops)};
  pipeline.observe("import", imported.graph,
                   [&] { imported = import_with(file, ops, options, interface, expected_case); });
  Compilation compilation(std::move(imported.graph));
  compilation.interface = std::move(interface);
  pipeline.apply_options(compilation);
  return {{std::move(compilation), std::move(imported.assumptions)}, imported.is_specialised};
}

struct Imports {
  std::vector<Variant> variants;
  /// Why there is no general variant, if one is needed.
  std::string refusal;
};

Imports import_variants(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline) {
  const Options& options = pipeline.options();
  Imports imports;
  auto& [variants, refusal] = imports;
  for (const bool expected_case : {true, false}) {
    std::optional<Import> imported;
    try {
      imported = import_variant(file, ops, pipeline, expected_case);
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {
      // Either case may be impossible on its own: labels can lie, and an axis must be a constant.
      if (!expected_case && variants.empty()) throw;
      if (!expected_case) refusal = error.what();
      continue;
    }
    const Graph& graph = imported->variant.compilation.graph;
    if (!variants.empty() && ranks_to_split_over(graph, options) > 1)
      refusal = refusal_to_split(graph);
    if (!variants.empty() && !options.skip_padding.empty())
      refusal = "skip_padding needs sizes of one name to be equal";
    if (!refusal.empty()) break;
    variants.push_back(std::move(imported->variant));
    // The general variant may miss a pair, and must not bring its whole weights back for that.
    if (variants.size() > 1) variants.back().compilation.lone_products = LoneProducts::All;
    if (!imported->is_specialised) break;
  }
  return imports;
}

Imports import_for_each_rank(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline) {
  Imports all = import_variants(file, ops, pipeline);
  const int ranks = ranks_to_split_over(all.variants.back().compilation.graph, pipeline.options());
  for (int rank = 1; rank < ranks; ++rank) {
    for (Variant& variant : import_variants(file, ops, pipeline).variants) {
      variant.compilation.rank = rank;
      all.variants.push_back(std::move(variant));
    }
  }
  for (Variant& variant : all.variants) variant.compilation.ranks = ranks;
  return all;
}

void drop_general_variants(std::vector<Variant>& variants) {
  std::vector<Variant> kept;
  for (std::size_t i = 0; i < variants.size(); i += 2) kept.push_back(std::move(variants[i]));
  variants = std::move(kept);
}

void compile_target(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline,
                    const PrecisionPlan& precision, Assembly& assembly) {
  auto [variants, refusal] = import_for_each_rank(file, ops, pipeline);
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
  assembly.add_target(std::move(variants), pipeline, precision, refusal.empty() ? "" : limitation);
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
  const auto compile_case = [&](bool expected_case, const PrecisionPlan& plan, const Probe& probe) {
    const auto [ops, rules] = definitions_with(own, backend, plan);
    const Pipeline pipeline(own, backend, ops, rules);
    std::vector<Variant> variants;
    variants.push_back(import_variant(file, ops, pipeline, expected_case).variant);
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

Model compile_file(onnx::ModelFile file, const Options& options) {
  const LastingInterrupt interrupt;
  const std::vector<std::unique_ptr<Backend>> backends = backends_for(options.target);
  std::vector<Definitions> definitions;
  definitions.reserve(backends.size());
  for (const auto& backend : backends) definitions.push_back(definitions_with(options, *backend));
  check_samples(options);
  const auto compile_all = [&] {
    const auto memory = std::make_shared<WeightMemory>();
    Assembly assembly;
    for (std::size_t i = 0; i < backends.size(); ++i) {
      const Options own = without_foreign_rules(options, definitions[i], definitions);
      const PrecisionPlan precision = plan_precision(file, own, *backends[i]);
      if (!precision.layers.empty())
        definitions[i] = definitions_with(own, *backends[i], precision);
      const auto& [ops, rules] = definitions[i];
      compile_target(file, ops, Pipeline(own, *backends[i], ops, rules, memory), precision,
                     assembly);
    }
    return std::move(assembly).finish(options, *memory);
  };
  // What a file that changed meanwhile has led to, a model or an error, must not be taken as true.
  const auto compile_unchanged = [&] {
    std::optional<Model> model;
    try {
      model = compile_all();
    } catch (const Error&) {
      file.require_unchanged();
      throw;
    }
    file.require_unchanged();
    return *std::move(model);
  };
  return options.cache ? compile_through_cache(file, options, compile_unchanged)
                       : compile_unchanged();
}

}  // namespace

onnx::Imported import_with(onnx::ModelFile& file, const Registry& ops, const Options& options,
                           const Interface& interface, bool expected_case) {
  const auto evaluate = [&](Value* value) {
    std::optional<Tensor> result = try_evaluate(value, ops, evaluator_for(options));
    // It may have read a whole weight.
    if (result) std::ranges::for_each(file.mapped_files(), drop_pages);
    return result;
  };
  return onnx::import_model(file, ops,
                            {.dims = options.dims,
                             .shapes = options.shapes,
                             .constants = options.constants,
                             .outputs = interface.output_names(),
                             .required_inputs = interface.written_inputs(),
                             .ranks = options.shards > 1 ? options.shards : 0,
                             .expected_case = expected_case,
                             .evaluate = evaluate});
}

Graph import_first_variant(onnx::ModelFile& file, const Registry& ops,
                           const Pipeline& pipeline) try {
  return import_variant(file, ops, pipeline, true).variant.compilation.graph;
} catch (const InternalError&) {
  throw;
} catch (const Error&) {
  return import_variant(file, ops, pipeline, false).variant.compilation.graph;
}

std::vector<std::string> all_stage_names() {
  return concatenated(concatenated({"import"}, Pipeline::stage_names()), {"generate_code"});
}

Model compile(onnx::ModelFile file, const Options& options) {
  return compile_file(std::move(file), options);
}

Model compile(const std::string& path, const Options& options) {
  return in_context(path, [&] { return compile_file(onnx::ModelFile::open(path), options); });
}

Model compile(std::span<const std::byte> onnx, const Options& options) {
  return compile_file(onnx::ModelFile::from_bytes(onnx), options);
}

}  // namespace tenon
