// What /proc says about other processes.
#ifndef PTLAUNCH_LIB_OS_PROCESS_TABLE_H_
#define PTLAUNCH_LIB_OS_PROCESS_TABLE_H_

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ptlaunch {

struct Process {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t group = 0;
  std::string name;
  // The kernel has begun to tear it down, so its exit status is already decided.
  bool exiting = false;
  // As ps shows it: R, S, D, T and so on.
  char state = 0;

  // PyTorch's daemon that removes the files of dead workers from /dev/shm. It does so, and exits,
  // 2 s after its last client has gone. The kernel cuts a name to 15 characters.
  bool cleans_shared_memory() const { return name == "torch_shm_manag"; }
};

// Parses the content of /proc/PID/stat.
std::optional<Process> ParseProcessStat(std::string_view stat);

// Finds nothing if /proc hides the process, as the mount option hidepid does with another user's
// process and with a process that is not dumpable. ProcessExists() knows of those processes too.
std::optional<Process> FindProcess(pid_t pid);
bool ProcessExists(pid_t pid);

struct Thread {
  pid_t id = 0;
  std::string name;
};
std::vector<Thread> ThreadsOf(pid_t pid);

bool IsDescendant(pid_t pid);

// This process's descendants, parents first, without those in `spared` and theirs. A subreaper
// keeps its orphans among them, whatever session they moved to. A descendant that /proc hides is
// listed once it is this process's own child, which it becomes when its parent has ended.
std::vector<Process> Descendants(std::span<const pid_t> spared = {});

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_PROCESS_TABLE_H_
