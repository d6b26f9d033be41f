// What LLVM knows of CPUs by name. Its C interface does not tell.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tenon {

/// Nothing if it is no 64-bit x86 CPU.
std::optional<std::vector<std::string>> x86_features_of(const std::string& cpu);
/// Nothing if it is no AArch64 CPU.
std::optional<std::vector<std::string>> aarch64_features_of(const std::string& cpu);

}  // namespace tenon
