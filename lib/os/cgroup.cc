#include "lib/os/cgroup.h"

#include <algorithm>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/os/fd.h"

namespace ptlaunch {
namespace {

std::string Read(const std::string& path) { return ReadFile(path, 1 << 16).value_or(""); }

// The number after `name` in a table with one entry on each line.
std::optional<int64_t> Entry(std::string_view table, std::string_view name) {
  for (const std::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<std::string_view> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (int64_t number = 0;
        words.size() > 1 && words[0] == name && absl::SimpleAtoi(words[1], &number))
      return number;
  }
  return std::nullopt;
}

std::optional<int64_t> MemoryLimit(const std::string& folder) {
  constexpr int64_t kUnlimited = int64_t{1} << 62;  // Version 1 writes a number above this.
  int64_t limit = 0;
  const std::string text = Read(folder + "/memory.max") + Read(folder + "/memory.limit_in_bytes");
  return absl::SimpleAtoi(text, &limit) && limit < kUnlimited ? std::optional(limit) : std::nullopt;
}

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
  MemoryEvents events;
  for (const std::string& folder : CgroupFolders("memory", root)) {
    const std::string counters =
        Read(folder + "/memory.events") + Read(folder + "/memory.oom_control");
    events.oom_kills = Entry(counters, "oom_kill").value_or(events.oom_kills);
    if (const auto limit = MemoryLimit(folder))
      events.limit = events.limit == 0 ? *limit : std::min(events.limit, *limit);
  }
  return events;
}

MemoryRoom ReadMemoryRoom(const std::string& root) {
  MemoryRoom room;
  if (const auto kib = Entry(Read(root + "/proc/meminfo"), "MemAvailable:"))
    room.bytes = *kib << 10;
  for (const std::string& folder : CgroupFolders("memory", root)) {
    const auto limit = MemoryLimit(folder);
    int64_t used = 0;
    if (!limit ||
        !absl::SimpleAtoi(
            Read(folder + "/memory.current") + Read(folder + "/memory.usage_in_bytes"), &used))
      continue;
    // The kernel drops cached files before it kills. Version 1 counts subgroups under total_.
    const std::string table = Read(folder + "/memory.stat");
    for (const std::string name : {"active_file", "inactive_file"})
      used -= Entry(table, "total_" + name).value_or(Entry(table, name).value_or(0));
    if (*limit - used < room.bytes) room = {*limit - used, *limit};
  }
  return room;
}

}  // namespace ptlaunch
