// Half of a typical padded batch is padding. This pass computes only the positions that matter.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

struct PaddingOptions {
  /// The input that is 0 at the padding, where the outputs are then 0 too. Without one, the padding
  /// is skipped only if no output reads it.
  std::string mask;
  /// If not, the outputs are the same and no work is saved.
  bool packs = true;
};

struct PaddingOutcome {
  bool is_packed = false;
  /// The node that kept a padded batch from being packed, and how.
  std::string node = {};
  std::string refusal = {};
};

/// With a mask, a node that mixes the positions other than by attention is an error.
PaddingOutcome skip_padding(IrGraph& graph, const PaddingOptions& options);

}  // namespace tenon
