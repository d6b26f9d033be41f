// From planned graphs to a loaded .tenon file.
#pragma once

#include <deque>

#include "compiler/pipeline.h"
#include "format/file.h"
#include "frontends/onnx/assumptions.h"

namespace tenon {

struct Variant {
  Compilation compilation;
  onnx::Assumptions assumptions;
  /// Whether it holds only while the replaceable literals keep their first values.
  bool assumes_literals = false;
};

struct PlannedGraph {
  /// In the order of the ranks. A run takes the first of its rank's that fits it.
  std::vector<Variant> variants;
  std::string name;
  /// It ends the message if none does.
  std::string limitation;
};

/// A file in the making. Its targets and graphs share their equal weights.
class Assembly {
 public:
  void add_target(std::vector<PlannedGraph> graphs, const Pipeline& pipeline,
                  const PrecisionPlan& precision);
  /// `memory` is what the pipelines used.
  Model finish(const Options& options, const WeightMemory& memory) &&;

 private:
  std::vector<WeightPool> weights_;  // by rank
  std::deque<Code> code_;
  std::vector<TargetSections> targets_;
};

/// The same for one target.
Model assemble(std::vector<Variant> variants, const Pipeline& pipeline);

/// All the way, for a graph that is already in Tenon's own form.
Model compile_graph(IrGraph graph, const Options& options, const Backend& backend);

}  // namespace tenon
