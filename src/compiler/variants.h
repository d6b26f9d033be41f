// Which variants a file gets. A model allows more runs than its author had in mind, in two ways.
//
// Dimensions with one name may differ, and defaults may be overridden. So the expected case is
// imported on its own, and if that leaves any run out, a general variant follows it.
//
// A rank may depend on the run, but is static inside a variant. So each variant is imported for an
// example of a run, and serves all that lead to the same ranks. The examples are a few likely ones,
// and those that the options give.
#pragma once

#include "compiler/assemble.h"
#include "frontends/onnx/importer.h"

namespace tenon {

struct Variants {
  /// A run takes the first that fits. The last has every input.
  std::vector<Variant> list;
  /// Why a general variant is missing, if one is needed.
  std::string refusal;
};

/// They have been through `Pipeline::apply_options`.
Variants import_variants(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline);
/// The graph that serves the options' first example, or without one the first of all.
IrGraph import_first_variant(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline);
/// The expected or the general case of a run with these shapes.
Variant import_variant(onnx::ModelFile& file, const Registry& ops, const Pipeline& pipeline,
                       const InputShapes& shapes, bool expected_case);

/// The `import` stage alone.
onnx::Imported import_with(onnx::ModelFile& file, const Registry& ops, const Options& options,
                           const Interface& interface, const onnx::Case& served,
                           ReplaceableWeights* replaceable = nullptr);

}  // namespace tenon
