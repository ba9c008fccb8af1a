// Passes on the workers' exits in order, each with its symptom.
//
// A symptom is often only in the worker's last output, which another thread reads. That thread can
// be stuck behind a console that nobody reads, so an exit waits for the output only briefly.
#ifndef PTLAUNCH_AGENT_PROCESS_EXIT_QUEUE_H_
#define PTLAUNCH_AGENT_PROCESS_EXIT_QUEUE_H_

#include <deque>
#include <functional>
#include <map>
#include <string_view>

#include "lib/failure/report.h"
#include "lib/os/event_loop.h"

namespace ptlaunch::agent {

class ExitQueue {
 public:
  ExitQueue(EventLoop& loop, std::function<void(WorkerExited)> emit);

  // With `awaits_output`, this exit and all later ones are kept until TakeOutput() is called for
  // it.
  void Push(WorkerExited exited, bool awaits_output = false);
  void TakeOutput(int local_rank, std::string_view stderr_tail);
  // Stops waiting for any output.
  void Flush();
  // By local rank, the exits that have been passed on.
  const std::map<int, WorkerExited>& passed() const { return passed_; }

 private:
  struct Entry {
    WorkerExited exited;
    bool awaits_output = false;
  };

  void PassOnWhatIsReady();

  std::function<void(WorkerExited)> emit_;
  std::deque<Entry> queue_;
  std::map<int, WorkerExited> passed_;
  Timer deadline_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_EXIT_QUEUE_H_
