// The norm that ONNX Runtime also knows under another name.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

Term lift_rms_norm(Call& node);

}  // namespace tenon::onnx
