// The front end, for tools that want the graph or the stages and not the model.
#pragma once

#include "compiler/pipeline.h"
#include "frontends/onnx/importer.h"
#include "tenon/compiler.h"

namespace tenon {

/// The `import` stage alone. See `onnx::ImportOptions` for the expected case.
onnx::Imported import_with(onnx::ModelFile& file, const Registry& ops, const Options& options,
                           const Interface& interface, bool expected_case);
/// The graph of the first variant: the expected case, unless only the general one can be imported.
/// It has been through `Pipeline::apply_options`.
Graph import_first_variant(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline);

/// For a model that is open already, such as one from a `GraphBuilder`.
Model compile(onnx::ModelFile file, const Options& options);

/// Every stage that `Options::on_stage` can hear of, in order.
std::vector<std::string> all_stage_names();

}  // namespace tenon
