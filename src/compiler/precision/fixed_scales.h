// Convolutions in int8 whose scales come from samples. A scale that is known ahead lets the step
// that computes a tensor store it as bytes, so it never exists in f32.
#pragma once

#include "backends/precision_plan.h"

namespace tenon {

/// Whether the plan may give this layer statistics of its input.
bool can_fix_scales(const Node& layer);
/// Puts a Quantise and a Dequantise before each convolution that has such statistics in the plan.
void fix_scales(IrGraph& graph, const PrecisionPlan& plan);

}  // namespace tenon
