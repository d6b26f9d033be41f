// Reads the options that say what the caller and the model may do with each other's memory.
#pragma once

#include "frontends/onnx/proto.h"
#include "passes/apply_interface.h"
#include "tenon/compiler.h"

namespace tenon {

/// Expands the patterns in `donate`, `alias` and `state`. One that matches nothing is an error.
Interface interface_of(const onnx::GraphProto& model, const Options& options);

}  // namespace tenon
