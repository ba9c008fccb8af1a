// This process's control groups, of version 1 or 2. Paths are taken below `root`.
#ifndef PTLAUNCH_LIB_OS_CGROUP_H_
#define PTLAUNCH_LIB_OS_CGROUP_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ptlaunch {

// The folders that may hold the controller's files, each hierarchy from its top down.
std::vector<std::string> CgroupFolders(std::string_view controller, const std::string& root = "");

struct MemoryEvents {
  // Of the innermost group, since it was made.
  int64_t oom_kills = 0;
  // The tightest, or 0.
  int64_t limit = 0;
};
MemoryEvents ReadMemoryEvents(const std::string& root = "");

// How much more memory this process's group can take before the kernel kills a process.
struct MemoryRoom {
  int64_t bytes = INT64_MAX;
  // The cgroup's limit that leaves so little, or 0 if the machine's memory is the limit.
  int64_t limit = 0;
};
MemoryRoom ReadMemoryRoom(const std::string& root = "");

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_CGROUP_H_
