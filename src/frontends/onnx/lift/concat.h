// Concat. As in ONNX Runtime, an empty operand need not have the others' sizes, which lets a loop
// start from an empty seed.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

Term lift_concat(Call& node);

}  // namespace tenon::onnx
