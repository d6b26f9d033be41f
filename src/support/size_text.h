// Sizes as text. `Size::str` and `list_text` are for people, and put a figure in place of a formula
// that is too long to read. What a program will read takes `formula_of`, which is whole.
#pragma once

#include "tenon/support/size.h"

namespace tenon {

std::string formula_of(const Size& size);
/// "[batch,128]".
std::string formula_of(std::span<const Size> sizes);

/// "(4 when height=128)".
std::string example_of(const Size& size);
/// For sizes that share a line: each as its formula, or as its `figure` if that would be too long.
std::vector<std::string> texts_of(
    std::span<const Size> sizes,
    const std::function<std::string(const Size&)>& figure = example_of);

/// "batch=1, height=128". If that is too long for a line, the last are only counted.
std::string values_text(std::span<const std::pair<std::string, int64_t>> symbols);

/// "512 bytes", "12.3 KB" and so on, in powers of 1000.
std::string bytes_text(double bytes);

}  // namespace tenon
