#include "lib/os/process_table.h"

#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/os/fd.h"

namespace ptlaunch {
namespace {

// The entries of a folder whose names are numbers.
std::vector<pid_t> IdsIn(const std::string& path) {
  std::vector<pid_t> ids;
  const std::unique_ptr<DIR, decltype([](DIR* dir) { closedir(dir); })> folder(
      opendir(path.c_str()));
  if (!folder) return ids;
  while (const dirent* entry = readdir(folder.get())) {
    if (pid_t id = 0; absl::SimpleAtoi(entry->d_name, &id)) ids.push_back(id);
  }
  return ids;
}

std::multimap<pid_t, Process> ProcessesByParent() {
  std::multimap<pid_t, Process> processes;
  for (const pid_t pid : IdsIn("/proc")) {
    if (const auto process = FindProcess(pid)) processes.emplace(process->parent, *process);
  }
  return processes;
}

bool HasChild(idtype_t kind, pid_t pid) {
  siginfo_t info{};
  return waitid(kind, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

// This process's children, including those that /proc hides. Nothing if the kernel's lists of
// children cannot be read.
std::optional<std::vector<pid_t>> ListedChildren() {
  std::optional<std::vector<pid_t>> children;
  for (const pid_t thread : IdsIn("/proc/self/task")) {
    const auto list = ReadFile(absl::StrCat("/proc/self/task/", thread, "/children"), 32 << 20);
    if (!list.ok()) continue;
    if (!children) children.emplace();
    for (const std::string_view word : absl::StrSplit(*list, ' ')) {
      if (pid_t pid = 0; absl::SimpleAtoi(word, &pid)) children->push_back(pid);
    }
  }
  return children;
}

// The same, with neither /proc nor a descriptor. Asking about every pid takes about a second.
std::vector<pid_t> ProbedChildren() {
  constexpr pid_t kHighestPid = 1 << 22;
  std::vector<pid_t> children;
  for (pid_t pid = 2; pid < kHighestPid; ++pid) {
    if (HasChild(P_PID, pid)) children.push_back(pid);
  }
  return children;
}

}  // namespace

std::optional<Process> ParseProcessStat(std::string_view stat) {
  // "PID (NAME) STATE PARENT GROUP SESSION TTY TTY_GROUP FLAGS ...", where NAME may hold anything.
  const size_t open = stat.find(" (");
  const size_t close = stat.rfind(") ");
  if (close == std::string_view::npos || open > close) return std::nullopt;
  const std::vector<std::string_view> fields = absl::StrSplit(stat.substr(close + 2), ' ');
  Process process{.name = std::string(stat.substr(open + 2, close - open - 2))};
  uint32_t flags = 0;
  if (fields.size() < 7 || !absl::SimpleAtoi(stat.substr(0, open), &process.pid) ||
      !absl::SimpleAtoi(fields[1], &process.parent) ||
      !absl::SimpleAtoi(fields[2], &process.group) || !absl::SimpleAtoi(fields[6], &flags)) {
    return std::nullopt;
  }
  constexpr uint32_t kExiting = 0x4;  // The kernel's PF_EXITING.
  process.state = fields[0].empty() ? '?' : fields[0][0];
  process.exiting = (flags & kExiting) != 0 || fields[0] == "Z";
  return process;
}

std::optional<Process> FindProcess(pid_t pid) {
  const auto stat = ReadFile(absl::StrCat("/proc/", pid, "/stat"), 4096);
  return stat.ok() ? ParseProcessStat(*stat) : std::nullopt;
}

bool ProcessExists(pid_t pid) { return pid > 0 && (kill(pid, 0) == 0 || errno == EPERM); }

std::vector<Thread> ThreadsOf(pid_t pid) {
  std::vector<Thread> threads;
  const std::string folder = absl::StrCat("/proc/", pid, "/task");
  for (const pid_t id : IdsIn(folder)) {
    const auto name = ReadFile(absl::StrCat(folder, "/", id, "/comm"), 64);
    if (name.ok()) threads.push_back({id, name->substr(0, name->find('\n'))});
  }
  return threads;
}

bool IsDescendant(pid_t pid) {
  for (auto process = FindProcess(pid); process; process = FindProcess(process->parent)) {
    if (process->parent == getpid()) return true;
  }
  return false;
}

std::vector<Process> Descendants(std::span<const pid_t> spared) {
  // Every descendant is below some child, so the scan of all processes is often not needed.
  const auto is_spared = [spared](pid_t pid) { return std::ranges::contains(spared, pid); };
  if (const auto listed = ListedChildren(); listed && std::ranges::all_of(*listed, is_spared))
    return {};
  std::multimap<pid_t, Process> processes = ProcessesByParent();
  std::vector<Process> found;
  const auto take_children = [&](pid_t parent) {
    while (auto child = processes.extract(parent)) {
      if (!std::ranges::contains(spared, child.mapped().pid)) {
        found.push_back(std::move(child.mapped()));
      }
    }
  };
  take_children(getpid());
  std::optional<std::vector<pid_t>> children = ListedChildren();
  if (!children && found.empty() && HasChild(P_ALL, 0)) children = ProbedChildren();
  for (const pid_t pid : children.value_or(std::vector<pid_t>())) {
    if (std::ranges::contains(spared, pid) || std::ranges::contains(found, pid, &Process::pid))
      continue;
    found.push_back(FindProcess(pid).value_or(
        Process{.pid = pid, .parent = getpid(), .group = getpgid(pid), .name = "hidden"}));
  }
  for (size_t visited = 0; visited < found.size();) take_children(found[visited++].pid);
  return found;
}

}  // namespace ptlaunch
