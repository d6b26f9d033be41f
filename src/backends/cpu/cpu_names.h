// What LLVM knows of CPUs by name. Its C interface does not tell.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tenon {

/// Nothing if it is no 64-bit x86 CPU.
std::optional<std::vector<std::string>> x86_features_of(const std::string& cpu);
bool is_aarch64_cpu(const std::string& cpu);

}  // namespace tenon
