// Turns a whole model into functions of the one that is being built. A function has names and
// opsets of its own, so nothing inside it needs renaming or upgrading.
#pragma once

#include "frontends/builder/graph_builder.h"

namespace tenon {

/// The model's graph comes first, as a function that is called `name` in `inlined_domain`, and
/// then its own functions. `name` tells those from any other model's. They hold copies of all text
/// and tensors, so the file may change afterwards.
std::vector<onnx::FunctionProto> as_functions(onnx::ModelFile& model, onnx::Text name,
                                              GraphBuilder& builder);

inline constexpr onnx::Text inlined_domain = "ai.tenon.inlined";

}  // namespace tenon
