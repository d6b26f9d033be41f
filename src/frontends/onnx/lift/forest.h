// Turns the decision trees of any of ONNX's operators into one Forest.
#pragma once

#include "frontends/onnx/call.h"
#include "support/forest.h"

namespace tenon::onnx {

struct Branch {
  /// As ONNX numbers them.
  enum class Test : std::uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member };

  int64_t feature;
  Test test;
  std::vector<double> thresholds;
  bool nan_passes;
  /// The number of a branch, or the complement of a leaf's.
  int64_t if_true, if_false;
};

struct Trees {
  std::vector<Branch> branches;
  /// Numbered as the sides of a branch are.
  Ints roots;
  std::vector<std::vector<forest::Vote>> leaves;
};

/// In f64, as [rows of `x`, targets]. A target without any vote is zero.
Term score_trees(Call& node, const Term& x, const Trees& trees, int64_t targets, int64_t aggregate);

}  // namespace tenon::onnx
