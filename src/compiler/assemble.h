// The back end: from planned graphs to a loaded .tenon file.
#pragma once

#include "compiler/pipeline.h"

namespace tenon {

struct Variant {
  Compilation compilation;
  std::vector<Condition> assumptions;
};

/// A run takes the first of `variants` that fits it. `limitation` ends the message if none does.
Model assemble(std::vector<Variant> variants, const Pipeline& pipeline,
               const std::string& limitation = {});

/// All the way, for a graph that is already in Tenon's own form.
Model compile_graph(Graph graph, const Options& options, const CpuTarget& target);

}  // namespace tenon
