// The agent's children. The agent is a subreaper, so orphaned descendants become its children too.
// A child is either a helper, such as the preloaded process, or it belongs to the generation.
#ifndef PTLAUNCH_AGENT_PROCESS_REAPER_H_
#define PTLAUNCH_AGENT_PROCESS_REAPER_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "lib/os/event_loop.h"
#include "lib/os/process_table.h"
#include "lib/os/task_thread.h"

namespace ptlaunch::agent {

// Holds the agent's only call of waitpid().
class Reaper {
 public:
  struct Exit {
    pid_t pid = 0;
    int wait_status = 0;
  };
  // The generation's processes: every descendant that is not a helper or a helper's descendant.
  struct Listing {
    std::vector<Process> processes;
    // False if a child was reaped during the scan, so that its own children may have been missed.
    bool complete = false;
  };
  using Scanner = std::function<std::vector<Process>(std::span<const pid_t> spared)>;

  explicit Reaper(EventLoop& loop, Scanner scanner = Descendants);

  // `on_exit` is posted to the loop, with the helper's wait status.
  void AddHelper(pid_t pid, std::function<void(int)> on_exit = nullptr);

  // Reaps every child that has exited.
  void Reap();
  // The children of the generation that have been reaped since the last call.
  std::vector<Exit> TakeExits();
  // As of the last Reap(), the agent has no child of any kind.
  bool childless() const { return childless_; }

  // Scanning /proc takes long on a busy machine, so it happens on another thread. `done` runs on
  // the loop, with a scan that began after this call. A later call replaces a request that waits.
  void List(std::function<void(Listing)> done);

 private:
  void Scan();

  EventLoop& loop_;
  Scanner scanner_;
  std::map<pid_t, std::function<void(int)>> helpers_;
  int64_t helpers_added_ = 0;
  std::vector<Exit> exits_;
  bool childless_ = true;
  int64_t reaped_ = 0;
  bool scanning_ = false;
  std::function<void(Listing)> waiting_;
  TaskThread scan_thread_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_REAPER_H_
