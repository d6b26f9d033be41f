// The model's inputs and outputs, as the graph's. One that is more than a tensor of numbers becomes
// plain tensors, and a `CompoundPort` that names them.
#pragma once

#include "frontends/onnx/scope.h"

namespace tenon::onnx {

/// Defines each input in `scope`, as parameters or as a constant, as the options ask.
void add_inputs(Scope& scope);

/// Output `i` of the graph is the tensor or the elements of value `i`. Other parts come after.
void add_outputs(Scope& scope, const std::vector<Text>& names, const std::vector<Value*>& values);

/// The tensors among the inputs whose rank only an `Example` can give.
std::vector<std::string> unranked_inputs(const GraphProto& graph);
/// Refuses a shape for no input, or one that its input cannot have.
void check_example(const GraphProto& graph, const std::map<std::string, Ints>& shapes);

}  // namespace tenon::onnx
