// The two transforms of Winograd's method, on the vectors of one patch.
#pragma once

#include "backends/cpu/ops/winograd.h"
#include "codegen/kernel_builder.h"

namespace tenon {

using ReadPoint = std::function<Val(int row, int column)>;
using WriteRow = std::function<void(int row, std::vector<Val>)>;

/// From inputs to points.
void evaluate_patch(const Patch& patch, const ReadPoint& read, const WriteRow& write);
/// From points to outputs.
void interpolate_patch(const Patch& patch, const ReadPoint& read, const WriteRow& write);

}  // namespace tenon
