// Compiling an ONNX model: each variant, for each rank and each target, into one file.
#include "compiler/compile.h"

#include <algorithm>

#include "compiler/assemble.h"
#include "compiler/cache.h"
#include "compiler/definitions.h"
#include "compiler/precision/samples.h"
#include "compiler/precision/search.h"
#include "compiler/ranks.h"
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

Model compile_once(onnx::ModelFile& file, const Options& options) {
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

/// The model keeps its source only if a run may need another variant.
Model compile_file(onnx::ModelFile source, const Options& options) {
  const auto file = std::make_shared<onnx::ModelFile>(std::move(source));
  Model model = compile_once(*file, options);
  if (!VariantSupply::is_of_use_to(model)) return model;
  VariantSupply::attach(model, [file, first = kept(options)](const std::vector<InputShapes>& runs) {
    Options wider = first;
    wider.variants = concatenated(first.variants, runs);
    return compile_once(*file, wider);
  });
  return model;
}

}  // namespace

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
