// Opsets 1 to 6. A node of one is restated as opset 7 would have it, so that no lifter knows of
// them.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

inline constexpr int64_t first_modern_opset = 7;

/// Edits `copy`, which starts as the call's node, and has the call go on with it.
void upgrade(Call& call, NodeProto& copy);

}  // namespace tenon::onnx
