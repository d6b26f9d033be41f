// Checks a node's inputs against ONNX's definition of its operator. Most operators are lifted into
// others, whose own checks would name the wrong operator or let an integer into a float formula.
#pragma once

#include "frontends/onnx/proto.h"
#include "tenon/ir/graph.h"

namespace tenon::onnx {

/// `inputs` has a null for each that is left out. Only tensors in the default domain are checked.
void check_input_types(const NodeProto& node, const std::vector<Value*>& inputs);

struct InputType {
  DTypeSet allowed;
  /// The first input that must have this one's type, which may be itself.
  std::size_t same_as;
};

/// Nothing for an operator or an input that the standard lacks.
std::optional<InputType> input_type(Text op, std::size_t i);

}  // namespace tenon::onnx
