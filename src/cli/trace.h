// Profiles in the Trace Event format, which Perfetto and chrome://tracing open.
#pragma once

#include "tenon/runtime.h"

namespace tenon {

/// The runs follow one another, each as a slice that holds its steps.
std::string trace_json(const std::vector<std::vector<StepTime>>& runs);

}  // namespace tenon
