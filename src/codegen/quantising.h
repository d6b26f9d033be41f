// Quantising, and dequantising again, in half the instructions that they spell. Adding 1.5 * 2^23
// to a small float rounds it to an integer, and leaves that integer in the low bits of the sum. The
// results are exactly those of the expressions as written.
#pragma once

#include "codegen/scope.h"

namespace tenon {

/// Nothing unless `expr` rounds to a small integer type, or undoes that.
std::optional<Val> emit_quantising(Scope& scope, const Expr& expr);

}  // namespace tenon
