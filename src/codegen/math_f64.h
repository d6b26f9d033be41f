// The elementary functions in double precision as inline code.
// tests/codegen/math_f64_test.cpp holds each to its error bound and to C's special cases.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon {

inline bool takes_vectors_in_f64(MathFunction function) {
  return function != MathFunction::Erf && function != MathFunction::Fmod;
}

/// A function of one argument ignores `y`. The code may hold branches and loops.
Val emit_in_f64(MathFunction function, const Val& x, const Val& y);

}  // namespace tenon
