// What this CPU can do at best, measured now.
#pragma once

#include "backends/backend.h"
#include "codegen/machine.h"

namespace tenon {

Peaks measure_cpu_peaks(const Machine& cpu, int threads);

}  // namespace tenon
