// The functions that kernels call instead of linking to libm.
#pragma once

#include "format/abi.h"

namespace tenon {

/// Indexed by `MathFunction`.
const MathCall* math_table();

}  // namespace tenon
