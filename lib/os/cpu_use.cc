#include "lib/os/cpu_use.h"

#include <unistd.h>

#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/os/fd.h"

namespace ptlaunch {
namespace {

std::string MainThreadFolder(pid_t pid) { return absl::StrCat("/proc/", pid, "/task/", pid); }

absl::Duration CpuTimeIn(const std::string& folder) {
  const std::string stat = ReadFile(folder + "/stat", 4096).value_or("");
  const std::vector<std::string_view> fields =
      absl::StrSplit(std::string_view(stat).substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
  // After the name come the state and ten more fields, and then the user and the system time.
  int64_t user = 0;
  int64_t system = 0;
  if (fields.size() < 13 || !absl::SimpleAtoi(fields[11], &user) ||
      !absl::SimpleAtoi(fields[12], &system))
    return absl::ZeroDuration();
  return absl::Seconds(user + system) / sysconf(_SC_CLK_TCK);
}

}  // namespace

std::vector<pid_t> ChildrenOf(pid_t pid) {
  std::vector<pid_t> children;
  const std::string list = ReadFile(MainThreadFolder(pid) + "/children", 64 << 10).value_or("");
  for (const std::string_view word : absl::StrSplit(list, ' ')) {
    if (pid_t child = 0; absl::SimpleAtoi(word, &child)) children.push_back(child);
  }
  return children;
}

absl::Duration CpuTimeOfMainThreadAndChildren(pid_t pid) {
  constexpr size_t kMostProcesses = 64;
  absl::Duration total = CpuTimeIn(MainThreadFolder(pid));
  std::vector<pid_t> found = ChildrenOf(pid);
  for (size_t i = 0; i < found.size() && i < kMostProcesses; ++i) {
    total += CpuTimeIn(absl::StrCat("/proc/", found[i]));
    for (const pid_t child : ChildrenOf(found[i])) found.push_back(child);
  }
  return total;
}

}  // namespace ptlaunch
