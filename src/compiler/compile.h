// The front end, for tools that want the graph and not the model.
#pragma once

#include "onnx/importer.h"
#include "tenon/compiler.h"

namespace tenon {

/// Imports a model as `options` ask. See `onnx::ImportOptions` for the expected case.
onnx::Imported import_with(onnx::ModelFile& file, const Registry& ops, const Options& options,
                           bool expected_case);

}  // namespace tenon
