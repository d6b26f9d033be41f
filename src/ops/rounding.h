// Rounding in the middle of a fused kernel.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

/// `x`, rounded to its own type even where a kernel holds it in a wider one.
Term round_to_type(const Term& x);

}  // namespace tenon
