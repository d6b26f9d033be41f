// NumPy's .npy files.
#pragma once

#include <string>

#include "tenon/tensor.h"

namespace tenon {

bool is_npy(std::string_view file);
/// Takes either order of axes and of bytes, and gives a dense tensor in this machine's order.
Tensor parse_npy(std::span<const std::byte> file);

void write_npy(const std::string& path, const Tensor& tensor);
/// Whether the file's header is spelt as only `write_npy` spells it.
bool was_written_by_tenon(const std::string& path);

}  // namespace tenon
