// Compiling, for the other front ends and for tools.
#pragma once

#include "compiler/sources.h"
#include "compiler/variants.h"
#include "tenon/compiler.h"

namespace tenon {

/// For a model that is open already, such as one from a `GraphBuilder`.
Model compile(onnx::ModelFile file, const Options& options);
/// One file of several graphs.
Model compile(std::vector<NamedFile> graphs, const Options& options);

/// Every stage that `Options::on_stage` can hear of, in order.
std::vector<std::string> all_stage_names();

}  // namespace tenon
