// Looks for what Tenon lacks before anything is imported, so that the user hears of it all at once.
#pragma once

#include "frontends/onnx/scope.h"

namespace tenon::onnx {

/// Refuses an opset that is too old or too new, and lists every node that `outputs` need and that
/// has no lifter.
void refuse_unsupported(const Import& import, const std::vector<Text>& outputs);

}  // namespace tenon::onnx
