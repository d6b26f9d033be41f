// Lets one lifter use another, so that a quantised operator shares its plain twin's code.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// The first result of the standard operator `op` on `inputs`. It takes over all the attributes of
/// `node` except those `withheld`.
Term delegate(Call& node, Text op, const Terms& inputs, std::initializer_list<Text> withheld = {});

}  // namespace tenon::onnx
