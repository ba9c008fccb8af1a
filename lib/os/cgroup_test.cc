#include "lib/os/cgroup.h"

#include <filesystem>
#include <fstream>

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

TEST(Cgroup, Version2GivesTheInnermostCountTheTightestLimitAndTheRoom) {
  const std::string root = testing::TempDir();
  for (const auto& [path, text] :
       {std::pair{"proc/self/cgroup", "0::/job/step\n"},
        {"sys/fs/cgroup/job/memory.max", "4096\n"},
        {"proc/meminfo", "MemTotal:   99 kB\nMemAvailable:   50 kB\n"},
        {"sys/fs/cgroup/job/memory.current", "4000\n"},
        {"sys/fs/cgroup/job/memory.stat", "shmem 500\ninactive_file 20\nactive_file 100\n"},
        {"sys/fs/cgroup/job/memory.events", "oom_kill 9\n"},
        {"sys/fs/cgroup/job/step/memory.max", "max\n"},
        {"sys/fs/cgroup/job/step/memory.events", "oom 5\noom_kill 2\noom_group_kill 0\n"}}) {
    const auto file = std::filesystem::path(root) / path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }
  EXPECT_EQ(ReadMemoryEvents(root).oom_kills, 2);
  EXPECT_EQ(ReadMemoryEvents(root).limit, 4096);
  EXPECT_EQ(ReadMemoryRoom(root).bytes, 216);
}

}  // namespace
}  // namespace ptlaunch
