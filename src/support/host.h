// Facts about the machine that this process runs on.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenon {

/// "x86_64" or "aarch64".
std::string host_architecture();

/// The instruction-set extensions that kernels may use and this CPU has, by their LLVM names.
std::vector<std::string> host_features();
inline std::vector<std::string> missing_on_host(std::vector<std::string> features) {
  for (const std::string& present : host_features()) std::erase(features, present);
  return features;
}

/// The size of one core's data cache at `level`, or 0 if the system does not say.
std::int64_t host_cache_bytes(int level);

/// The CPUs that affinity and the cgroup quota allow.
int available_cpus();

}  // namespace tenon
