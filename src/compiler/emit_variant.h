// Writes a planned graph as one variant of the program, generating its kernels on the way.
#pragma once

#include "compiler/pipeline.h"
#include "format/file.h"
#include "format/plan_generated.h"
#include "frontends/onnx/assumptions.h"

namespace tenon {

struct EmittedVariant {
  std::unique_ptr<plan::VariantT> variant;
  /// The steps that run kernels, in order. Each holds its kernel's number until the code is linked.
  std::vector<std::pair<const Node*, plan::KernelStepT*>> steps;
  /// By request, how many of those steps come before the wait for it.
  std::map<int, std::size_t> waits;
};

/// `program` already lists the inputs and outputs.
EmittedVariant emit_variant(const Compilation& compilation, const onnx::Assumptions& assumptions,
                            plan::ProgramT& program, Generator& code, WeightPool& weights);

}  // namespace tenon
