// A GPU target's kernels as one file, for ptxas or a reader.
#pragma once

#include <string>

#include "tenon/runtime.h"

namespace tenon {

/// The PTX of the model's GPU target: the one that was loaded, or else the first in the file.
std::string ptx_of(const Model& model);

}  // namespace tenon
