#include "agent/devices/cpu_count.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "gtest/gtest.h"

namespace ptlaunch::devices {
namespace {

std::optional<int> LimitWith(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "/root";
  std::filesystem::remove_all(root);
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content << "\n";
  }
  return CgroupCpuLimit(root);
}

TEST(CgroupCpuLimit, TakesTheTightestAncestorAndRoundsUp) {
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "0::/pod/box"},
                       {"sys/fs/cgroup/pod/cpu.max", "250000 100000"},
                       {"sys/fs/cgroup/pod/box/cpu.max", "max 100000"}}),
            3);
}

TEST(CgroupCpuLimit, ReadsVersion1InAContainer) {
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            1);
}

TEST(CgroupCpuLimit, MayBeAbsent) {
  EXPECT_EQ(LimitWith({}), std::nullopt);
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "4:cpu:/"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
}

}  // namespace
}  // namespace ptlaunch::devices
