// Euclidean distances that keep their digits however near two points are.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// Between each row of `a` and each row of `b`.
Term squared_distances(Call& node, const Term& a, const Term& b);

}  // namespace tenon::onnx
