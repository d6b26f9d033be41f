// The formats are those of the kernel's cgroup-v2.rst and sched-bwc.rst, and of
// cgroup_namespaces(7).
#include "support/cgroup.h"

#include <unistd.h>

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

/// A hierarchy that may have the controller. A container sees only the groups from `top` down.
struct Mount {
  Version version;
  fs::path top;
  std::string folder;
};

bool lists(const std::string& names, const std::string& controller) {
  return ("," + names + ",").find("," + controller + ",") != std::string::npos;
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
std::vector<Mount> find_mounts(const std::string& root, const std::string& controller) {
  std::vector<Mount> mounts;
  std::ifstream lines(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(lines, line);) {
    const bool is_one = line.find(" - cgroup ") != std::string::npos &&
                        lists(line.substr(line.rfind(' ') + 1), controller);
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
fs::path find_own_group(const std::string& root, Version version, const std::string& controller) {
  std::ifstream lines(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, group)) {
    if (version == Version::Two ? id == "0" : lists(controllers, controller)) return group;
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

/// The number after `name`, in a file whose lines each start with a name and a number.
std::optional<int64_t> figure_in(const fs::path& file, std::string_view name) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::string word;
    int64_t number = 0;
    if (std::istringstream(line) >> word >> number && word == name) return number;
  }
  return std::nullopt;
}

std::optional<int64_t> bytes_left_in(const fs::path& folder, Version version) {
  const bool is_two = version == Version::Two;
  int64_t limit = 0;
  std::ifstream(folder / (is_two ? "memory.max" : "memory.limit_in_bytes")) >> limit;
  if (limit <= 0) return std::nullopt;
  return limit - figure_in(folder / "memory.stat", is_two ? "anon" : "total_rss").value_or(0);
}

std::optional<int64_t> tightest(const std::string& root, const std::string& controller,
                                std::optional<int64_t> (*limit_of)(const fs::path&, Version)) {
  std::optional<int64_t> least;
  for (const Mount& mount : find_mounts(root, controller)) {
    const fs::path group = find_own_group(root, mount.version, controller);
    for (const fs::path& folder : folders_down_to(group, mount)) {
      const std::optional<int64_t> limit = limit_of(folder, mount.version);
      if (limit && (!least || *limit < *least)) least = limit;
    }
  }
  return least;
}

}  // namespace

std::optional<int64_t> cgroup_cpus(const std::string& root) {
  return tightest(root, "cpu", cpus_of);
}

int64_t available_memory(const std::string& root) {
  const std::optional<int64_t> kilobytes = figure_in(root + "/proc/meminfo", "MemAvailable:");
  const int64_t machine = kilobytes ? *kilobytes * 1024 : sysconf(_SC_PHYS_PAGES) * getpagesize();
  return std::min(machine, tightest(root, "memory", bytes_left_in).value_or(machine));
}

}  // namespace tenon
