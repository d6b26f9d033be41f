// NumPy's .npz files: zip archives of .npy files, compressed or not.
#pragma once

#include <string>
#include <vector>

#include "tenon/tensor.h"

namespace tenon {

/// In the archive's order.
std::vector<std::pair<std::string, Tensor>> read_npz(const std::string& path);

}  // namespace tenon
