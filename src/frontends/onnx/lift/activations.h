// Reads an activation's parameters, for the operator itself and for its quantised twin.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// The activation `name` of `x`, worked in at least f32 and rounded once. `alpha` and `beta` name
/// the attributes that hold its parameters.
Term activate(Call& node, Text name, const Term& x, Text alpha = "alpha", Text beta = "beta");

}  // namespace tenon::onnx
