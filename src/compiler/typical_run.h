// The sizes for which the report gives figures.
#pragma once

#include "support/size_values.h"
#include "tenon/ir/graph.h"

namespace tenon {

struct TypicalRun {
  /// The symbolic sizes of the inputs, by the model's names for them.
  std::vector<std::pair<std::string, int64_t>> inputs;
  /// A size that depends on data has the same value as most of those.
  SizeValues values;
  /// Symbols that are only short names for formulas, and so mean nothing to a reader.
  std::set<std::string> shorthands;

  /// "[batch,16,~4,~4]", if the shape has a formula that is too long or has such a name in it.
  std::optional<std::string> shortened(const Shape& shape) const;
};

/// A batch of 1, and for all else the least of `typical_sizes` that the graph can run on.
TypicalRun typical_run_of(const IrGraph& graph, std::span<const Condition> assumptions);

}  // namespace tenon
