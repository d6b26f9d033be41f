// The limits that control groups, of version 1 or 2, put on this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tenon {

/// The tightest quota of the process's group and of the ancestors that it can see, rounded up to
/// whole CPUs. Every file is read below `root`, which is empty for the real ones.
std::optional<std::int64_t> cgroup_cpus(const std::string& root = "");
/// The bytes that this process can still have: the least of what the machine has available, and of
/// what each of those groups has left. The cache of files counts as free.
std::int64_t available_memory(const std::string& root = "");

}  // namespace tenon
