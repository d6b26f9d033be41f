// Conversions to and from the types that have no arithmetic: floats of 8 bits and fewer, and
// integers of 4 and 2 bits.
#pragma once

#include "tenon/ir/expr.h"

namespace tenon {

/// Floats become f32, and integers i32.
Expr decode_narrow(const Expr& x);
/// `saturate` concerns the 8-bit floats, and `round_mode` only e8m0.
Expr encode_narrow(const Expr& x, DType to, bool saturate, std::string_view round_mode);

}  // namespace tenon
