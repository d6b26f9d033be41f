// Elementary functions as inline vector code. tests/codegen/math_test.cpp holds each function to
// its error bound.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon {

/// Only an extreme argument, and erf and fmod in f64, lead to a call for each lane.
Val emit_function(MathFunction function, const Val& x, const std::optional<Val>& second = {});
/// Faster than exp, for arguments that are not positive. Results below the normal range become 0.
Val exp_of_non_positive(const Val& x);
/// The same to a relative error of 2e-4, for a result that is rounded to bf16.
Val coarse_exp_of_non_positive(const Val& given);

}  // namespace tenon
