// Which of the model's values a value of the graph holds.
//
// Rewrites hand a value's name on to whatever replaces it. But a Transpose that cancels is not
// replaced, and a convolution's result then exists only channels-last. So the operand of a named
// Transpose takes that name, with the permutation as a suffix, as in `y^T0.3.1.2`.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

/// The model's value `name` is this one, transposed by `permutation`.
struct ModelValue {
  /// Empty if it is none of them.
  std::string name;
  Ints permutation;
};

/// Does nothing unless the node is a named Transpose of a computed value without a name.
void name_transposed_operand(const Node& node);
bool has_transposed_name(const Value& value);
ModelValue model_value_in(const Value& value);

}  // namespace tenon
