#include "support/host.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "support/host_x86.h"
#include "tenon/support/arithmetic.h"

namespace tenon {
namespace {

template <class T>
T read_first(const std::string& path) {
  T value{};
  std::ifstream(path) >> value;
  return value;
}

/// The tightest quota of this process's cgroup and its ancestors, in whole CPUs.
int64_t cgroup_cpus() {
  int64_t cpus = INT32_MAX;
  const auto limit = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) cpus = std::min(cpus, ceil_div(quota, period));
  };
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool version_2 = line.starts_with("0::");
    if (!version_2 && line.find(":cpu,") == std::string::npos &&
        line.find(":cpu:") == std::string::npos) {
      continue;
    }
    std::filesystem::path group = line.substr(line.find(':', line.find(':') + 1) + 1);
    for (;; group = group.parent_path()) {
      if (version_2) {
        int64_t quota = 0;
        int64_t period = 0;
        std::ifstream("/sys/fs/cgroup" + group.string() + "/cpu.max") >> quota >> period;
        limit(quota, period);
      } else {
        const std::string prefix = "/sys/fs/cgroup/cpu" + group.string() + "/cpu.cfs_";
        limit(read_first<int64_t>(prefix + "quota_us"), read_first<int64_t>(prefix + "period_us"));
      }
      if (!group.has_relative_path()) break;
    }
  }
  return cpus;
}

}  // namespace

#if defined(__x86_64__)
std::string host_architecture() { return "x86_64"; }

std::vector<std::string> host_features() {
  std::vector<std::string> features;
  tenon_list_x86_features(&features, [](void* list, const char* name) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
  });
  return features;
}
#else
std::string host_architecture() { return "aarch64"; }
std::vector<std::string> host_features() { return {"neon"}; }
#endif

int64_t host_cache_bytes(int level) {
  for (int index = 0;; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    const int found = read_first<int>(folder + "level");
    if (found == 0) return 0;
    if (found == level && read_first<std::string>(folder + "type") != "Instruction") {
      return read_first<int64_t>(folder + "size") * 1024;
    }
  }
}

int available_cpus() {
  cpu_set_t allowed;
  const int64_t cpus =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  return static_cast<int>(std::min(cpus, cgroup_cpus()));
}

}  // namespace tenon
