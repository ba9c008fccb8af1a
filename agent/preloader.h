// The agent's side of --preload. lib/python/boot/ptlaunch_preload.py is the other, and has the
// protocol.
#ifndef PTLAUNCH_AGENT_PRELOADER_H_
#define PTLAUNCH_AGENT_PRELOADER_H_

#include <sys/resource.h>
#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/reaper.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"
#include "lib/os/spawn.h"

namespace ptlaunch::agent {

class Preloader {
 public:
  // Empty if the workers must be spawned in the usual way.
  using Done = std::function<void(std::vector<pid_t>)>;

  // It does nothing unless the job asks for it.
  Preloader(EventLoop& loop, const Job& job, Reaper& reaper, rlimit open_files,
            std::function<void(std::string)> say);

  // 0 if there is no process, or no longer.
  pid_t pid() const { return pid_; }

  // Waits until the imports are done. The workers' descriptors must stay open until `done` is
  // called.
  void Fork(std::vector<SpawnOptions> workers, Done done);
  // Withdraws the request, unless it is too late. Returns whether it did.
  bool Cancel();

 private:
  void Receive();
  void SendRequest();
  void GiveUp(const std::string& reason);

  const Job& job_;
  std::function<void(std::string)> say_;
  pid_t pid_ = 0;
  Fd socket_;
  bool ready_ = false;
  std::vector<SpawnOptions> workers_;
  Done done_;
  Timer deadline_;
  Timer slow_notice_;
  absl::Duration started_ = MonotonicNow();
  std::optional<ReadWatch> watch_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PRELOADER_H_
