// The means that the quantised operators share with their plain twins.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// Over the axes in the node's attribute `axes`.
Term reduce_mean(Call& node, const Term& x);
Term global_average_pool(const Term& x);

}  // namespace tenon::onnx
