// The formats are those of the kernel's cgroup-v2.rst and sched-bwc.rst, and of
// cgroup_namespaces(7).
#include "support/cgroup.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "tenon/support/arithmetic.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

enum class Version : std::uint8_t { One, Two };

/// A hierarchy that may have the CPU controller. A container sees only the groups from `top` down.
struct Mount {
  Version version;
  fs::path top;
  std::string folder;
};

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// A space or a backslash in a mount's path is written as a backslash and three octal digits.
std::string unescaped(std::string text) {
  for (std::size_t at = 0; at + 4 <= text.size(); ++at) {
    if (text[at] != '\\') continue;
    int code = 0;
    std::from_chars(&text[at + 1], &text[at + 4], code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

/// Each line is "ID PARENT DEVICE TOP FOLDER ... - TYPE SOURCE OPTIONS".
std::vector<Mount> find_mounts(const std::string& root) {
  std::vector<Mount> mounts;
  std::ifstream lines(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(lines, line);) {
    const bool is_one =
        line.find(" - cgroup ") != std::string::npos && lists_cpu(line.substr(line.rfind(' ') + 1));
    if (!is_one && line.find(" - cgroup2 ") == std::string::npos) continue;
    std::string skipped;
    std::string top;
    std::string folder;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> folder;
    mounts.push_back(
        {is_one ? Version::One : Version::Two, unescaped(top), root + unescaped(folder)});
  }
  return mounts;
}

/// Each line is "ID:CONTROLLERS:GROUP", and that of version 2 starts with "0::".
fs::path find_own_group(const std::string& root, Version version) {
  std::ifstream lines(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, group)) {
    if (version == Version::Two ? id == "0" : lists_cpu(controllers)) return group;
  }
  return {};
}

/// The folders from the mount's top down to `group`. There are none if the group lies elsewhere,
/// which a cgroup namespace shows as a path through "..".
std::vector<fs::path> folders_down_to(const fs::path& group, const Mount& mount) {
  auto [unmatched, below] =
      std::mismatch(mount.top.begin(), mount.top.end(), group.begin(), group.end());
  if (unmatched != mount.top.end() || std::count(below, group.end(), "..") != 0) return {};
  std::vector<fs::path> folders{mount.folder};
  for (; below != group.end(); ++below) folders.push_back(folders.back() / *below);
  return folders;
}

/// A group without a quota has -1, "max" or no file.
std::optional<int64_t> cpus_of(const fs::path& folder, Version version) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version == Version::Two) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(ceil_div(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<int64_t> cgroup_cpus(const std::string& root) {
  std::optional<int64_t> least;
  for (const Mount& mount : find_mounts(root)) {
    for (const fs::path& folder : folders_down_to(find_own_group(root, mount.version), mount)) {
      const std::optional<int64_t> cpus = cpus_of(folder, mount.version);
      if (cpus && (!least || *cpus < *least)) least = cpus;
    }
  }
  return least;
}

}  // namespace tenon
