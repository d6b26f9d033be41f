// The stages between an imported graph and a checked memory plan.
#pragma once

#include "backends/backend.h"
#include "compiler/weight_memory.h"
#include "memory/plan.h"
#include "passes/apply_interface.h"
#include "rewrite/rewriter.h"
#include "tenon/compiler.h"

namespace tenon {

class ReplaceableWeights;

/// Changes a graph just before its products get their formats, to measure something.
using Probe = std::function<void(IrGraph&)>;

/// One graph on its way through the stages.
struct Compilation {
  explicit Compilation(IrGraph graph) : graph(std::move(graph)) {}

  IrGraph graph;
  Interface interface;
  /// It becomes this part of a graph that is split over this many ranks.
  int rank = 0;
  int ranks = 1;
  LoneProducts lone_products = LoneProducts::Large;
  std::set<std::string> replicated_states;
  /// Unless the options alone fix it.
  const PrecisionPlan* precision = nullptr;
  Probe probe;
  RewriteLog rewrites;
  MemoryPlan memory;
};

class Pipeline {
 public:
  /// Refuses a name in `options.disable` that is not an optional stage or rule.
  Pipeline(const Options& options, const Backend& backend, const Registry& ops,
           const RuleSet& rules,
           std::shared_ptr<WeightMemory> weights = std::make_shared<WeightMemory>(),
           ReplaceableWeights* replaceable = nullptr);

  const Options& options() const { return options_; }
  const Backend& backend() const { return backend_; }
  WeightMemory& weights() const { return *weights_; }
  /// Null if no weight is replaceable.
  ReplaceableWeights* replaceable() const { return replaceable_; }
  bool is_enabled(std::string_view stage) const;

  /// The stages that give an imported graph the inputs, outputs and roundings that the options ask
  /// for. They run on one variant at a time, because a variant that fails them is left out.
  void apply_options(Compilation& compilation) const;
  /// All the other stages.
  void run(Compilation& compilation) const { run(std::vector{&compilation}); }
  /// Takes the variants of a model through each stage together. The early stages touch every weight
  /// of the file, and so must be over before the packed weights take up memory.
  void run(const std::vector<Compilation*>& variants) const;
  /// Just these stages, in this order.
  void run(Compilation& compilation, const std::vector<std::string>& names) const;
  /// Times `work`, and tells the options' observer.
  void observe(std::string_view stage, const IrGraph& graph,
               const std::function<void()>& work) const;

  static std::vector<std::string> stage_names();
  static std::vector<std::string> optional_stage_names();

 private:
  struct Stage;
  static std::span<const Stage> stages();
  void run(Compilation& compilation, const Stage& stage) const;

  const Options& options_;
  const Backend& backend_;
  Rewriter rewriter_;
  std::shared_ptr<WeightMemory> weights_;
  ReplaceableWeights* replaceable_;
};

/// Under these, each node rounds its own result, as it would if it were not folded and not fused.
Options folding_options(const Options& options);
/// Compiles a graph for this machine, with only the stages that it cannot do without, and runs it.
/// Of `options`, only the plugins count.
Evaluator evaluator_for(const Options& options);

}  // namespace tenon
