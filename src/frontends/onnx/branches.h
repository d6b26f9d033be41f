// Importing subgraphs, and building an If whose results may be of any kind.
#pragma once

#include <array>

#include "frontends/onnx/compounds.h"
#include "frontends/onnx/scope.h"

namespace tenon::onnx {

/// Imports `graph` into the builder's region, where it sees the names of `scope`. The body of a
/// loop must be given its `iteration`, or its seeded random nodes would repeat.
Terms import_subgraph(Scope& scope, Builder& builder, const GraphProto& graph, const Terms& inputs,
                      const std::optional<Size>& iteration = {});

/// The two regions of an If in the making. Side 0 runs if the condition holds.
class Branches {
 public:
  Branches(Builder& builder, Condition condition);

  Region& region(int side) const { return *regions_.at(side); }
  /// Exporters leave branches that make no sense for the model's real shapes. If `import` fails,
  /// this returns false, and a run that takes that side fails in the same words.
  bool try_side(const Import& state, int side, const std::function<void()>& import);
  /// Once both regions have their results.
  Terms finish() &&;

 private:
  std::vector<Kind> return_parts();

  Builder& builder_;
  Condition condition_;
  std::array<std::unique_ptr<Region>, 2> regions_;
};

Terms lift_if(Call& node);

}  // namespace tenon::onnx
