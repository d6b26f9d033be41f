// The CPU quota, read from mock trees of /proc and /sys.
#include "support/cgroup.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace tenon {
namespace {

namespace fs = std::filesystem;

class Cgroups : public ::testing::Test {
 protected:
  Cgroups() {
    EXPECT_NE(mkdtemp(root_.data()), nullptr);
    append("/proc/self/mountinfo", "21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw");
  }
  ~Cgroups() override { fs::remove_all(root_); }

  void join(const std::string& line) const { append("/proc/self/cgroup", line); }
  void mount_v1(const std::string& top, const std::string& folder,
                const std::string& controllers) const {
    append("/proc/self/mountinfo",
           "37 21 0:33 " + top + " " + folder + " rw - cgroup cgroup rw," + controllers);
  }
  void mount_v2(const std::string& top, const std::string& folder) const {
    append("/proc/self/mountinfo",
           "46 21 0:42 " + top + " " + folder + " rw shared:9 master:2 - cgroup2 none rw");
  }
  void limit_v1(const std::string& folder, int quota, int period = 100'000) const {
    append(folder + "/cpu.cfs_quota_us", std::to_string(quota));
    append(folder + "/cpu.cfs_period_us", std::to_string(period));
  }
  void limit_v2(const std::string& folder, const std::string& text) const {
    fs::remove(root_ + folder + "/cpu.max");
    append(folder + "/cpu.max", text);
  }
  std::optional<std::int64_t> cpus() const { return cgroup_cpus(root_); }
  std::int64_t memory() const { return available_memory(root_); }
  void append(const std::string& file, const std::string& line) const {
    fs::create_directories(fs::path(root_ + file).parent_path());
    std::ofstream(root_ + file, std::ios::app) << line << '\n';
  }

 private:
  std::string root_ = ::testing::TempDir() + "cgroups-XXXXXX";
};

TEST_F(Cgroups, ThereIsNoQuotaUnlessAGroupSetsOne) {
  EXPECT_EQ(cpus(), std::nullopt);
  mount_v1("/", "/sys/fs/cgroup/cpu", "cpu");
  mount_v2("/", "/sys/fs/cgroup/unified");
  limit_v1("/sys/fs/cgroup/cpu/job", -1);
  limit_v2("/sys/fs/cgroup/unified/job", "max 100000");
  EXPECT_EQ(cpus(), std::nullopt);
  join("1:cpu:/job");
  join("0::/job");
  EXPECT_EQ(cpus(), std::nullopt);
}

TEST_F(Cgroups, AvailableMemoryIsTheLeastThatTheMachineOrAGroupHasLeft) {
  append("/proc/meminfo", "MemTotal: 90 kB\nMemAvailable:   50 kB");
  mount_v2("/", "/sys/fs/cgroup/unified");
  mount_v1("/", "/sys/fs/cgroup/memory", "memory");
  join("0::/job/part");
  join("1:memory:/job");
  append("/sys/fs/cgroup/unified/job/part/memory.max", "max");
  EXPECT_EQ(memory(), 50 * 1024);
  append("/sys/fs/cgroup/unified/job/memory.max", "9000");
  append("/sys/fs/cgroup/unified/job/memory.stat", "file 5000\nanon 2000");
  EXPECT_EQ(memory(), 7000);
  append("/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4000");
  append("/sys/fs/cgroup/memory/job/memory.stat", "rss 1\ntotal_rss 1000");
  EXPECT_EQ(memory(), 3000);
}

TEST_F(Cgroups, AFractionOfACpuRoundsUp) {
  mount_v2("/", "/sys/fs/cgroup");
  join("0::/job");
  for (const auto& [text, expected] : {std::pair{"1000 100000", 1},
                                       {"100000 100000", 1},
                                       {"150000 100000", 2},
                                       {"1000000 250000", 4}}) {
    limit_v2("/sys/fs/cgroup/job", text);
    EXPECT_EQ(cpus(), expected) << text;
  }
}

TEST_F(Cgroups, TheTightestAncestorCountsAndNoSiblingDoes) {
  mount_v2("/", "/sys/fs/cgroup");
  join("0::/pods/pod:1/job");
  limit_v2("/sys/fs/cgroup/pods", "300000 100000");
  limit_v2("/sys/fs/cgroup/pods/pod:2", "100000 100000");
  limit_v2("/sys/fs/cgroup/pods/pod:1", "max 100000");
  limit_v2("/sys/fs/cgroup/pods/pod:1/job", "800000 100000");
  EXPECT_EQ(cpus(), 3);
  limit_v2("/sys/fs/cgroup/pods/pod:1/job", "200000 100000");
  EXPECT_EQ(cpus(), 2);
}

TEST_F(Cgroups, Version1GoesByTheCpuControllerAmongOthers) {
  mount_v1("/", "/sys/fs/cgroup/cpuset", "cpuset");
  mount_v1("/", "/sys/fs/cgroup/cpu,cpuacct", "cpuacct,cpu");
  mount_v2("/", "/sys/fs/cgroup/unified");
  join("5:cpuset:/other");
  join("4:cpuacct,cpu:/batch/job");
  join("0::/other");
  limit_v1("/sys/fs/cgroup/cpu,cpuacct/other", 100'000);
  limit_v1("/sys/fs/cgroup/cpu,cpuacct/batch", 125'000, 50'000);
  limit_v1("/sys/fs/cgroup/cpu,cpuacct/batch/job", -1);
  EXPECT_EQ(cpus(), 3);
}

TEST_F(Cgroups, AContainerWithANamespaceIsTheRoot) {
  mount_v2("/", "/sys/fs/cgroup");
  join("0::/");
  limit_v2("/sys/fs/cgroup", "200000 100000");
  EXPECT_EQ(cpus(), 2);
}

TEST_F(Cgroups, AContainerWithoutOneIsTheTopOfItsMount) {
  mount_v1("/docker/abc", "/sys/fs/cgroup/cpu", "cpu,cpuacct");
  join("4:cpu,cpuacct:/docker/abc");
  limit_v1("/sys/fs/cgroup/cpu", 400'000);
  limit_v1("/sys/fs/cgroup/cpu/docker", 100'000);  // of the containers inside this one
  EXPECT_EQ(cpus(), 4);
}

TEST_F(Cgroups, AGroupInsideAContainerLiesBelowTheMount) {
  mount_v2(R"(/machine/a\134x2db)", R"(/mnt/control\040groups)");
  join(R"(0::/machine/a\x2db/job)");
  limit_v2("/mnt/control groups", "400000 100000");
  limit_v2("/mnt/control groups/job", "200000 100000");
  EXPECT_EQ(cpus(), 2);
}

TEST_F(Cgroups, AMountThatDoesNotHoldTheProcessDoesNotCount) {
  mount_v1("/docker/ab", "/sys/fs/cgroup/cpu", "cpu");
  mount_v2("/", "/sys/fs/cgroup/unified");
  join("1:cpu:/docker/abc");
  join("0::/../elsewhere");
  limit_v1("/sys/fs/cgroup/cpu", 100'000);
  limit_v2("/sys/fs/cgroup/unified", "100000 100000");
  EXPECT_EQ(cpus(), std::nullopt);
}

}  // namespace
}  // namespace tenon
