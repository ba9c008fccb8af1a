// Runs the user's --on-event command for each event. The job never waits for the command, except
// briefly at its end.
#ifndef PTLAUNCH_AGENT_PROCESS_HOOKS_H_
#define PTLAUNCH_AGENT_PROCESS_HOOKS_H_

#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <string>

#include "agent/process/reaper.h"
#include "agent/process/shell_command.h"
#include "lib/failure/job_event.h"
#include "lib/job/job.h"

namespace ptlaunch::agent {

class Hooks {
 public:
  Hooks(EventLoop& loop, const Job& job, Reaper& reaper, std::function<void(std::string)> say);

  void Run(const JobEvent& event);
  // Calls `done` once no command runs, or after a few seconds.
  void Finish(Task done);

 private:
  void StartNext();

  EventLoop& loop_;
  const Job& job_;
  Reaper& reaper_;
  std::function<void(std::string)> say_;
  // The inputs of the runs that wait for the run before them.
  std::deque<std::string> queue_;
  std::list<std::optional<ShellCommand>> running_;
  bool has_turn_ = true;
  Timer next_turn_;
  Task on_finished_;
  Timer last_wait_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_HOOKS_H_
