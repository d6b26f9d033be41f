// Conversions between any two element types, the narrow ones included.
#pragma once

#include "frontends/onnx/terms.h"

namespace tenon::onnx {

/// As `cast`. `saturate` concerns the 8-bit floats, and `round_mode` only e8m0.
Term convert(const Term& x, DType to, bool saturate = true, Text round_mode = "up");

/// The same bits as another type of their width.
Term reinterpret(const Term& x, DType to);

inline Term shift_left(const Term& x, const Term& count) { return call("ShiftLeft", {x, count}); }
inline Term shift_right(const Term& x, const Term& count) { return call("ShiftRight", {x, count}); }
inline Term bit_and(const Term& x, int mask) { return call("BitwiseAnd", {x, x.scalar(mask)}); }

}  // namespace tenon::onnx
