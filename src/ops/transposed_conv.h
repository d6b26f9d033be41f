// Transposed convolution, in which each input pixel adds a patch to the result.
#pragma once

#include "ops/window.h"

namespace tenon {

/// A pointwise convolution gives each input pixel its patch, and the patches are summed. The
/// weights are [input channels, kernel..., output channels of a group].
Term sum_of_patches(const Term& x, const Term& weights, const Window& window, const Size& groups);

}  // namespace tenon
