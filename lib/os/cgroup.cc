#include "lib/os/cgroup.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/os/fd.h"

namespace ptlaunch {
namespace {

std::string Read(const std::string& path) { return ReadFile(path, 1 << 16).value_or(""); }

}  // namespace

std::vector<std::string> CgroupFolders(std::string_view controller, const std::string& root) {
  std::vector<std::string> folders;
  const std::string memberships = Read(root + "/proc/self/cgroup");
  for (const std::string_view line : absl::StrSplit(memberships, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && !std::ranges::contains(controllers, controller)) continue;
    // A container may see only the end of its path, mounted as the top. The walk reaches that too.
    std::string folder = absl::StrCat(root, "/sys/fs/cgroup/", fields[1].empty() ? "" : controller);
    for (const std::string_view part : absl::StrSplit(fields[2], '/')) {
      absl::StrAppend(&folder, "/", part);
      folders.push_back(folder);
    }
  }
  return folders;
}

MemoryEvents ReadMemoryEvents(const std::string& root) {
  constexpr int64_t kUnlimited = int64_t{1} << 62;  // Version 1 writes a number above this.
  MemoryEvents events;
  for (const std::string& folder : CgroupFolders("memory", root)) {
    const std::string counters =
        Read(folder + "/memory.events") + Read(folder + "/memory.oom_control");
    int64_t number = 0;
    for (std::string_view line : absl::StrSplit(counters, '\n')) {
      if (absl::ConsumePrefix(&line, "oom_kill ") && absl::SimpleAtoi(line, &number))
        events.oom_kills = number;
    }
    if (absl::SimpleAtoi(Read(folder + "/memory.max") + Read(folder + "/memory.limit_in_bytes"),
                         &number) &&
        number < kUnlimited) {
      events.limit = events.limit == 0 ? number : std::min(events.limit, number);
    }
  }
  return events;
}

}  // namespace ptlaunch
