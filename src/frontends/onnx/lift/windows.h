// Convolution and pooling of any operands, with the window that a node describes. The quantised
// operators share these with their plain twins. Tensors are channels first, as in ONNX.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

Term convolve(Call& node, const Term& x, const Term& weights, const std::optional<Term>& bias = {});
Term average_pool(Call& node, const Term& x);

}  // namespace tenon::onnx
