// The samples that `--samples` names: NumPy's .npz files, each with the inputs of one run.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tenon/tensor.h"

namespace tenon {

/// In the order of their names.
std::vector<std::map<std::string, Tensor>> read_samples(const std::string& folder);

}  // namespace tenon
