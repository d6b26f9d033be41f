// Builds the operators that move elements about.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

/// `x` with `count` zeros after its last position on `axis`.
Term pad_end(const Term& x, int64_t axis, int64_t count);

}  // namespace tenon
