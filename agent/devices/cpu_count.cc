#include "agent/devices/cpu_count.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/os/cgroup.h"
#include "lib/os/fd.h"
#include "lib/os/spawn.h"

namespace ptlaunch::devices {
namespace {

std::string Read(const std::string& path) { return ReadFile(path, 1 << 16).value_or(""); }

// Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has two, and -1 for no quota.
int LimitOf(const std::string& folder) {
  const std::string text =
      absl::StrCat(Read(folder + "/cpu.max"), " ", Read(folder + "/cpu.cfs_quota_us"), " ",
                   Read(folder + "/cpu.cfs_period_us"));
  const std::vector<std::string_view> words = absl::StrSplit(text, ' ', absl::SkipWhitespace());
  int64_t quota = 0;
  int64_t period = 0;
  if (words.size() != 2 || !absl::SimpleAtoi(words[0], &quota) ||
      !absl::SimpleAtoi(words[1], &period) || quota <= 0 || period <= 0) {
    return INT_MAX;
  }
  return static_cast<int>(std::min<int64_t>(((quota - 1) / period) + 1, INT_MAX));
}

}  // namespace

std::optional<int> CgroupCpuLimit(const std::string& root) {
  int limit = INT_MAX;
  for (const std::string& folder : CgroupFolders("cpu", root))
    limit = std::min(limit, LimitOf(folder));
  return limit == INT_MAX ? std::nullopt : std::optional(limit);
}

int UsableCpuCount() {
  return std::max(
      1, std::min(static_cast<int>(AllowedCpus().size()), CgroupCpuLimit().value_or(INT_MAX)));
}

}  // namespace ptlaunch::devices
