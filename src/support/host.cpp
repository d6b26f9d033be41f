#include "support/host.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/auxv.h>

#include <algorithm>
#include <fstream>

#include "support/cgroup.h"
#include "support/host_x86.h"

namespace tenon {
namespace {

template <class T>
T read_first(const std::string& path) {
  T value{};
  std::ifstream(path) >> value;
  return value;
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

std::vector<std::string> host_features() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) return {"neon", "dotprod"};
  return {"neon"};
}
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
  return static_cast<int>(std::min(cpus, cgroup_cpus().value_or(cpus)));
}

}  // namespace tenon
