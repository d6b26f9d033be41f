// When two results count as the same answer, for `tenon verify` and the tests.
#pragma once

#include <optional>
#include <string>

#include "tenon/tensor.h"

namespace tenon {

/// Describes the worst element that breaks the rule, if any does. Floats must agree to `tolerance`
/// times the largest finite expected magnitude, or times `least_scale` if that is more. Shapes,
/// NaNs, infinities and all other elements must be the same.
std::optional<std::string> find_mismatch(const Tensor& got, const Tensor& expected,
                                         double tolerance, double least_scale = 0);

}  // namespace tenon
