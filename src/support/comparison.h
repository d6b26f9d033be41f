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
/// The same for a result in a lower precision, whose floats are judged together: the root of their
/// mean squared error may be `tolerance` times that of their mean square.
std::optional<std::string> find_rms_mismatch(const Tensor& got, const Tensor& expected,
                                             double tolerance);

}  // namespace tenon
