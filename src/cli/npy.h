// NumPy's .npy files.
#pragma once

#include <string>

#include "tenon/tensor.h"

namespace tenon {

/// Takes either order of axes and of bytes, and gives a dense tensor in this machine's order.
Tensor parse_npy(std::span<const std::byte> file);
Tensor read_npy(const std::string& path);
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace tenon
