// What `precision="auto"` does: it measures each layer's gain and harm in each format, takes the
// fastest mix that keeps within the budget, and verifies that on samples which it has not used.
#pragma once

#include "compiler/pipeline.h"

namespace tenon {

/// Compiles the expected or the general variant of the model for this machine, with a plan, and
/// with a probe if there is one.
using TrialCompiler = std::function<Model(bool expected_case, const PrecisionPlan&, const Probe&)>;

PrecisionPlan choose_precision(const Options& options, const TrialCompiler& compile);

}  // namespace tenon
