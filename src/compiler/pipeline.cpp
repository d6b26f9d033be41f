#include "compiler/pipeline.h"

#include <algorithm>
#include <chrono>

#include "compiler/precision/fixed_scales.h"
#include "compiler/replaceable_weights.h"
#include "format/file.h"
#include "ir/text_form.h"
#include "ir/verifier.h"
#include "memory/partition.h"
#include "passes/padding/skip_padding.h"
#include "passes/plan_casts.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/interrupt.h"

namespace tenon {
namespace {

#ifdef NDEBUG
constexpr bool verifies_each_stage = false;
#else
constexpr bool verifies_each_stage = true;
#endif

/// Weights would drown a dump.
constexpr int64_t max_dumped_elements = 64;

enum class Need : std::uint8_t {
  OnImport,  // it runs as soon as a variant is imported
  Always,
  Optional,
  Degrades,  // it always runs, but does only what it must when it is disabled
};

/// Without these, attention is not recognised, and so `skip_padding` cannot follow the positions.
constexpr std::array stages_that_padding_needs{"cse", "fold_constants", "simplify",
                                               "fuse_patterns"};

void skip_padding_of(Compilation& compilation, const Pipeline& pipeline) {
  // The number of rows would have to come back from a device in the middle of each run.
  const bool packs =
      pipeline.is_enabled("skip_padding") && !pipeline.backend().target().has_own_memory();
  const PaddingOutcome outcome =
      skip_padding(compilation.graph, {pipeline.options().skip_padding, packs});
  if (outcome.is_packed) compilation.rewrites.fired["skip_padding"] = 1;
  if (!outcome.refusal.empty())
    compilation.rewrites.near_misses.push_back({"skip_padding", outcome.node, outcome.refusal});
}

}  // namespace

struct Pipeline::Stage {
  std::string_view name;
  Need need;
  void (*run)(const Pipeline&, Compilation&);
};

std::span<const Pipeline::Stage> Pipeline::stages() {
  using P = const Pipeline&;
  using C = Compilation&;
  using enum Need;
  static constexpr auto rules = [](P p, C c, Phase phase) {
    p.rewriter_.run(c.graph, phase, c.rewrites);
  };
  static constexpr auto fold = [](P p, C c, LargeViews views) {
    fold_constants(c.graph, p.weights().sharing(evaluator_for(p.options_)), views,
                   p.replaceable_ != nullptr ? &p.replaceable_->recipes() : nullptr);
  };
  static constexpr auto memories = [](P p) {
    return p.backend_.target().has_own_memory() ? Memories::HostAndDevice : Memories::One;
  };
  static constexpr auto all = std::to_array<Stage>({
      {"interface", OnImport, [](P, C c) { apply_interface(c.graph, c.interface); }},
      {"last_positions", OnImport, [](P p, C c) { keep_last_positions(c.graph, p.options_.last); }},
      {"keep_dtype", OnImport, [](P p, C c) { keep_dtypes(c.graph, p.options_.keep_dtype); }},
      {"dead_code", Always, [](P, C c) { remove_dead_code(c.graph); }},
      {"cse", Optional, [](P, C c) { merge_common_subexpressions(c.graph); }},
      {"fold_constants", Optional, [](P p, C c) { fold(p, c, LargeViews::Keep); }},
      {"simplify", Optional, [](P p, C c) { rules(p, c, Phase::Simplify); }},
      {"cse", Optional, [](P, C c) { merge_common_subexpressions(c.graph); }},
      {"fuse_patterns", Optional, [](P p, C c) { rules(p, c, Phase::Fuse); }},
      {"skip_unused_work", Optional, [](P, C c) { skip_unused_work(c.graph); }},
      {"skip_padding", Degrades, [](P p, C c) { skip_padding_of(c, p); }},
      {"shard", Always,
       [](P, C c) { c.replicated_states = shard(c.graph, c.rank, c.ranks, c.lone_products); }},
      {"decompose", Always, [](P p, C c) { decompose(c.graph, p.backend_.target()); }},
      {"plan_casts", Optional,
       [](P p, C c) {
         plan_casts(c.graph, p.backend_.target(),
                    p.options_.relax_casts ? Roundings::Drop : Roundings::Keep);
       }},
      {"layout", Optional, [](P p, C c) { rules(p, c, Phase::Layout); }},
      {"choose_algorithms", Optional,
       [](P p, C c) {
         if (c.probe) c.probe(c.graph);
         if (c.precision != nullptr) fix_scales(c.graph, *c.precision);
         rules(p, c, Phase::Tune);
       }},
      {"join_projections", Optional,
       [](P p, C c) {
         // Streams run them side by side.
         if (p.backend_.target().streams() == 1) join_projections(c.graph);
       }},
      {"pack", Always, [](P p, C c) { rules(p, c, Phase::Pack); }},
      {"cse", Optional, [](P, C c) { merge_common_subexpressions(c.graph); }},
      {"fold_weights", Optional, [](P p, C c) { fold(p, c, LargeViews::Fold); }},
      {"fuse_epilogues", Optional,
       [](P p, C c) { fuse_epilogues(c.graph, p.backend_.fusion_policy()); }},
      {"fuse_loops", Optional, [](P, C c) { fuse_loops(c.graph); }},
      {"fuse_roundings", Optional,
       [](P p, C c) { fuse_roundings(c.graph, p.backend_.fusion_policy()); }},
      {"share_prefixes", Optional, [](P, C c) { share_prefixes(c.graph); }},
      {"bind_collectives", Always,
       [](P p, C c) { bind_collectives(c.graph, p.options_.refresh_addresses, memories(p)); }},
      {"insert_copies", Always, [](P p, C c) { insert_copies(c.graph, memories(p)); }},
      {"eliminate_copies", Degrades,
       [](P p, C c) {
         c.memory = assign_buffers(
             c.graph, p.is_enabled("eliminate_copies") ? Copies::Eliminate : Copies::Keep,
             memories(p));
       }},
      {"schedule", Optional, [](P, C c) { schedule(c.graph, c.memory, Ordering::LowestPeak); }},
      {"assign_streams", Optional,
       [](P p, C c) { assign_streams(c.graph, c.memory, p.backend_.target().streams()); }},
      {"reuse_buffers", Degrades,
       [](P p, C c) {
         pack_arenas(c.graph, c.memory,
                     p.is_enabled("reuse_buffers") ? Reuse::WhenDead : Reuse::Never);
       }},
      {"check_plan", Always, [](P, C c) { check_plan(c.graph, c.memory); }},
  });
  return all;
}

Pipeline::Pipeline(const Options& options, const Backend& backend, const Registry& ops,
                   const RuleSet& rules, std::shared_ptr<WeightMemory> weights,
                   ReplaceableWeights* replaceable)
    : options_(options),
      backend_(backend),
      rewriter_(rules, ops, backend.target(), {options.disable.begin(), options.disable.end()}),
      weights_(std::move(weights)),
      replaceable_(replaceable) {
  if (options.opt_level < 0) fail("opt_level must not be negative");
  if (options.shards < 1 || options.shards > max_shards)
    fail("shards must be from 1 to {}", max_shards);
  const std::vector<std::string> stages = optional_stage_names();
  std::set<std::string> optional(stages.begin(), stages.end());
  for (const RuleDefinition& rule : rules.all()) {
    if (rule.phase != Phase::Pack) optional.insert(rule.name);
  }
  for (const std::string& name : options.disable) {
    if (!optional.contains(name))
      fail("cannot disable {}; these can be: {}", quote(name), join(optional, ", "));
  }
}

bool Pipeline::is_enabled(std::string_view stage) const {
  if (!options_.skip_padding.empty() && std::ranges::count(stages_that_padding_needs, stage) != 0)
    return true;
  return options_.opt_level > 0 && std::ranges::count(options_.disable, stage) == 0;
}

std::vector<std::string> Pipeline::stage_names() {
  std::vector<std::string> names;
  for (const Stage& stage : stages()) {
    if (std::ranges::count(names, stage.name) == 0) names.emplace_back(stage.name);
  }
  return names;
}

std::vector<std::string> Pipeline::optional_stage_names() {
  std::vector<std::string> names = stage_names();
  std::erase_if(names, [](const std::string& name) {
    const Need need = std::ranges::find(stages(), name, &Stage::name)->need;
    return need == Need::OnImport || need == Need::Always;
  });
  return names;
}

void Pipeline::observe(std::string_view stage, const IrGraph& graph,
                       const std::function<void()>& work) const {
  InterruptCheck::poll();
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> length = std::chrono::steady_clock::now() - start;
  if (options_.on_stage) {
    options_.on_stage({stage, length.count(), [&] { return print(graph, max_dumped_elements); }});
  }
}

void Pipeline::run(Compilation& compilation, const Stage& stage) const {
  observe(stage.name, compilation.graph, [&] { stage.run(*this, compilation); });
  if (!verifies_each_stage) return;
  try {
    verify(compilation.graph);
  } catch (const Error& error) {
    throw InternalError(fmt::format("after {}: {}", stage.name, error.what()));
  }
}

void Pipeline::apply_options(Compilation& compilation) const {
  for (const Stage& stage : stages()) {
    if (stage.need == Need::OnImport) run(compilation, stage);
  }
}

void Pipeline::run(const std::vector<Compilation*>& variants) const {
  for (const Stage& stage : stages()) {
    if (stage.need == Need::OnImport) continue;
    if (stage.need == Need::Optional && !is_enabled(stage.name)) continue;
    for (Compilation* variant : variants) run(*variant, stage);
  }
}

void Pipeline::run(Compilation& compilation, const std::vector<std::string>& names) const {
  // From the copies on, each stage needs what the one before it left, and the graph must stay put.
  const auto first_of_memory = std::ranges::find(stages(), "bind_collectives", &Stage::name);
  auto next_of_memory = first_of_memory;
  for (const std::string& name : names) {
    const auto stage = std::ranges::find(stages(), name, &Stage::name);
    if (stage == stages().end())
      fail("unknown pass {}; the passes are: {}", quote(name), join(stage_names(), ", "));
    if (stage < next_of_memory && next_of_memory != first_of_memory) {
      fail("{} cannot run after {}", name, std::prev(next_of_memory)->name);
    }
    for (; next_of_memory < stage; ++next_of_memory) {
      if (next_of_memory->need != Need::Optional) run(compilation, *next_of_memory);
    }
    run(compilation, *stage);
    if (stage >= first_of_memory) next_of_memory = std::next(stage);
  }
}

}  // namespace tenon
