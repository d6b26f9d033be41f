#include "compiler/assemble.h"

#include <algorithm>

#include "compiler/definitions.h"
#include "compiler/ranks.h"
#include "compiler/replaceable_weights.h"
#include "compiler/report.h"
#include "compiler/signature.h"
#include "compiler/sources.h"
#include "runtime/loaded_model.h"
#include "support/error.h"

namespace tenon {
namespace {

/// A large tensor gets a mapping of its own, whose huge pages spare most of the page faults.
Tensor allocate(const Type& type) {
  constexpr int64_t least_mapped_bytes = 2 << 20;
  const Ints shape = constants_in(type.shape).value_or(Ints());
  if (type.bytes().constant() < least_mapped_bytes) return {type.dtype, shape};
  const auto memory = std::make_shared<Mapping>(Mapping::anonymous(type.bytes().constant()));
  return {type.dtype, shape, memory->data(), memory};
}

/// One rank's program, until its code is linked.
struct Draft {
  std::unique_ptr<plan::ProgramT> program = std::make_unique<plan::ProgramT>();
  std::vector<EmittedVariant> variants;
};

bool fixes_a_rank(const Variant& variant) {
  return !variant.assumptions.of_ranks.empty() ||
         !std::ranges::all_of(variant.compilation.graph.inputs, &GraphInput::has_rank);
}

Draft draft(std::span<const Variant> variants, Generator& generator, WeightPool& weights,
            Company company, const ReplaceableWeights* replaceable = nullptr) {
  Draft result;
  std::vector<const IrGraph*> graphs;
  for (const Variant& variant : variants) graphs.push_back(&variant.compilation.graph);
  describe_signature(graphs, company, *result.program, weights, replaceable);
  result.program->lacks_variants = std::ranges::any_of(variants, fixes_a_rank);
  result.program->assuming_variants =
      static_cast<int>(std::ranges::count(variants, true, &Variant::assumes_literals));
  for (const auto& input : result.program->inputs)
    input->is_replicated = variants.front().compilation.replicated_states.contains(input->name);
  for (const Variant& variant : variants) {
    result.variants.push_back(emit_variant(variant.compilation, variant.assumptions,
                                           *result.program, generator, weights));
  }
  return result;
}

/// Null if the model needs no MPI.
std::unique_ptr<plan::JobT> job_for(const Draft& first, int shards) {
  const auto exchanges = [](const EmittedVariant& emitted) {
    return emitted.variant->request_count > 0;
  };
  if (shards == 1 && std::ranges::none_of(first.variants, exchanges)) return nullptr;
  auto job = std::make_unique<plan::JobT>();
  job->ranks = shards > 1 ? shards : 0;
  return job;
}

/// The first rank's program, which holds the others.
std::unique_ptr<plan::ProgramT> link(std::vector<Draft> drafts, const Code& code) {
  for (Draft& own : drafts) {
    for (EmittedVariant& variant : own.variants) {
      for (const auto& [node, step] : variant.steps) {
        if (!step->host && !step->collective)
          step->entry_point = code.entry_points[step->entry_point];
      }
      own.program->variants.push_back(std::move(variant.variant));
    }
  }
  for (Draft& other : std::span(drafts).subspan(1))
    drafts[0].program->job->other_ranks.push_back(std::move(other.program));
  return std::move(drafts[0].program);
}

/// One for each rank.
std::vector<Draft> draft_graph(const PlannedGraph& graph, Company company, const Pipeline& pipeline,
                               const PrecisionPlan& precision, Generator& generator,
                               std::vector<WeightPool>& weights) {
  const std::span variants(graph.variants);
  const Compilation& usual = variants.front().compilation;
  const std::size_t per_rank = variants.size() / usual.ranks;
  for (std::size_t i = per_rank; i < variants.size(); ++i)
    check_same_collectives(variants[i % per_rank].compilation, variants[i].compilation);

  std::vector<Draft> drafts;
  Ints weight_bytes;
  for (int rank = 0; rank < usual.ranks; ++rank) {
    drafts.push_back(draft(variants.subspan(rank * per_rank, per_rank), generator, weights[rank],
                           company, pipeline.replaceable()));
    drafts.back().program->limitation = graph.limitation;
    weight_bytes.push_back(weights[rank].take_bytes_used());
  }
  plan::ProgramT& first = *drafts[0].program;
  first.name = graph.name;
  first.job = job_for(drafts[0], pipeline.options().shards);
  if (first.job && company == Company::OtherGraphs)
    fail("a model of several graphs cannot have collectives");
  if (first.job && pipeline.replaceable() != nullptr)
    fail("replaceable: the model cannot have collectives");
  const auto& [expected, of_ranks] = variants[0].assumptions;
  first.report =
      make_report(usual, concatenated(expected, of_ranks), drafts[0].variants.front(),
                  pipeline.backend().requirements().name, precision, first.job.get(), weight_bytes);
  return drafts;
}

std::unique_ptr<plan::PreparationT> link(Draft draft, const PlannedPreparation& planned,
                                         const Code& code) {
  std::vector<Draft> drafts;
  drafts.push_back(std::move(draft));
  auto preparation = std::make_unique<plan::PreparationT>();
  preparation->program = link(std::move(drafts), code);
  preparation->offsets = planned.offsets;
  return preparation;
}

}  // namespace

void Assembly::add_target(std::vector<PlannedGraph> graphs, const Pipeline& pipeline,
                          const PrecisionPlan& precision) {
  std::vector<const IrGraph*> all;
  for (const PlannedGraph& graph : graphs) all.push_back(&graph.variants.back().compilation.graph);
  check_variables(all);

  const Compilation& usual = graphs[0].variants[0].compilation;
  const Company company = graphs.size() > 1 ? Company::OtherGraphs : Company::None;
  weights_.resize(usual.ranks);
  ReplaceableWeights* replaceable = pipeline.replaceable();
  std::shared_ptr<plan::ProgramT> program;
  Code& code = code_.emplace_back();
  pipeline.observe("generate_code", usual.graph, [&] {
    std::vector<PlannedPreparation> preparations;
    if (replaceable != nullptr) preparations = replaceable->place(graphs, pipeline, weights_[0]);
    const std::unique_ptr<Generator> generator = pipeline.backend().generator();
    std::vector<std::vector<Draft>> drafts;
    drafts.reserve(graphs.size());
    for (const PlannedGraph& graph : graphs)
      drafts.push_back(draft_graph(graph, company, pipeline, precision, *generator, weights_));
    std::vector<Draft> prepared;
    prepared.reserve(preparations.size());
    for (const PlannedPreparation& preparation : preparations)
      prepared.push_back(draft({&preparation.variant, 1}, *generator, weights_[0], Company::None));
    code = generator->finish();
    program = link(std::move(drafts[0]), code);
    for (auto& other : std::span(drafts).subspan(1))
      program->other_graphs.push_back(link(std::move(other), code));
    for (std::size_t i = 0; i < prepared.size(); ++i)
      program->preparations.push_back(link(std::move(prepared[i]), preparations[i], code));
  });
  if (replaceable != nullptr) program->named_weights = replaceable->describe();
  const Requirements target = pipeline.backend().requirements();
  program->target = target.name;
  program->architecture = target.architecture;
  program->features = target.features;

  graphs.clear();  // so that the pool holds the last reference to each weight
  targets_.push_back({program, code.bytes});
}

Model Assembly::finish(const Options& options, const WeightMemory& memory) && {
  Mapping file =
      write_file(std::move(weights_), targets_, std::bind_front(&WeightMemory::discard, &memory));
  return Model(std::make_shared<const LoadedModel>(ModelImage(std::move(file)), Checksums::Trust,
                                                   options.threads, options.plugins));
}

Model assemble(std::vector<Variant> variants, const Pipeline& pipeline) {
  Assembly assembly;
  std::vector<PlannedGraph> graphs;
  graphs.push_back({std::move(variants)});
  assembly.add_target(std::move(graphs), pipeline, PrecisionPlan(pipeline.options()));
  return std::move(assembly).finish(pipeline.options(), pipeline.weights());
}

Model compile_graph(IrGraph graph, const Options& options, const Backend& backend) {
  const Pipeline pipeline(options, backend, graph.ops(), rules_for(options, backend));
  std::vector<Variant> variants;
  variants.push_back({Compilation(std::move(graph)), {}});
  pipeline.run(variants[0].compilation);
  return assemble(std::move(variants), pipeline);
}

Options folding_options(const Options& options) {
  return {.disable = {"fold_constants", "fold_weights", "fuse_patterns", "fuse_epilogues",
                      "fuse_loops", "layout", "choose_algorithms"},
          .plugins = options.plugins};
}

Evaluator evaluator_for(const Options& options) {
  return [plain = folding_options(options)](IrGraph graph, const std::vector<Tensor>& inputs) {
    Views views;
    for (std::size_t i = 0; i < inputs.size(); ++i) views[graph.inputs[i].name] = inputs[i].view();
    std::vector<Tensor> results;
    Views out;
    for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
      results.push_back(allocate(graph.body().results()[i]->type));
      out[graph.outputs[i].name] = results.back().view();
    }
    compile_graph(std::move(graph), plain, host_backend()).run(views, out);
    return results;
  };
}

}  // namespace tenon
