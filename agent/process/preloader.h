// The agent's side of --preload. The preloaded process runs lib/python/boot/ptlaunch_preload.py,
// which describes the protocol between the two.
#ifndef PTLAUNCH_AGENT_PROCESS_PRELOADER_H_
#define PTLAUNCH_AGENT_PROCESS_PRELOADER_H_

#include <sys/resource.h>
#include <sys/types.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/process/reaper.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"
#include "lib/os/spawn.h"

namespace ptlaunch::agent {

class Preloader {
 public:
  // Empty if the workers must be spawned in the usual way.
  using Done = std::function<void(std::vector<pid_t>)>;

  // Starts no process unless the job has --preload.
  Preloader(EventLoop& loop, const Job& job, Reaper& reaper, rlimit open_files,
            std::function<void(std::string)> say);

  // 0 if there is no preloaded process.
  pid_t pid() const { return pid_; }

  // Waits until the imports are done. The workers' descriptors must stay open until `done` is
  // called.
  void Fork(std::vector<SpawnOptions> workers, Done done);
  // Withdraws the request unless the preloaded process may have seen it. Returns true on success.
  bool Cancel();
  // Under --preload=auto, has the preloaded process import what a worker has listed in `lesson`.
  void Learn(const std::string& lesson);

 private:
  void Start();
  void Receive();
  void OnReady();
  void Send(std::string_view packet);
  void SendRequest();
  void Flush();
  void TakePids(std::string_view text);
  void OnDeadline();
  void StartAgain();
  void LeaveOut(std::string_view what_it_did);
  std::string StuckImport() const;
  void Kill();
  void GiveUp(const std::string& reason);

  EventLoop& loop_;
  const Job& job_;
  Reaper& reaper_;
  rlimit open_files_;
  absl::Duration import_patience_;
  std::function<void(std::string)> say_;
  pid_t pid_ = 0;
  Fd socket_;
  // The module that the preloaded process is importing, and the modules that made forking unsafe.
  std::string importing_;
  std::vector<std::string> left_out_;
  bool ready_ = false;
  // What the workers have taught, and how much of it the present process has been sent.
  std::vector<std::string> lessons_;
  size_t lessons_sent_ = 0;
  std::vector<SpawnOptions> workers_;
  Done done_;
  // Cancel() came too late for the present request.
  bool is_cancelled_ = false;
  // The rest of the request: a packet for each of the last workers, and then "go".
  std::deque<std::string> unsent_;
  // Each forked worker waits for a byte from this pipe, and exits if the pipe closes first.
  Pipe gate_;
  Timer flush_again_;
  Timer deadline_;
  Timer slow_notice_;
  std::optional<ReadWatch> watch_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_PRELOADER_H_
