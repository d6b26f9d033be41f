// The layout of weights that a product decodes as it runs.
#pragma once

#include "tenon/ops/term.h"

namespace tenon {

/// The same value as `weight`. If it is decoded from bytes, those are stored in panels of `width`.
Term decoded_from_panels(const Term& weight, const Size& width);

}  // namespace tenon
