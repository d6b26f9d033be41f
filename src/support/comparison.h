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
/// The root of the mean squared error, as a share of that of the mean square. It is infinite if the
/// shapes, NaNs, infinities or integers differ.
double rms_error(const Tensor& got, const Tensor& expected);
/// For a result in a lower precision, whose floats are judged together by that error.
std::optional<std::string> find_rms_mismatch(const Tensor& got, const Tensor& expected,
                                             double tolerance);

}  // namespace tenon
