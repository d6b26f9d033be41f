// The elementary functions in double precision as inline code, for a machine with no C library.
// tests/codegen/math_f64_test.cpp holds each to its error bound and to C's special cases.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon {

/// Of f64 scalars. A function of one argument ignores `y`. The code may hold branches and loops.
Val emit_in_f64(MathFunction function, const Val& x, const Val& y);

}  // namespace tenon
