// Asks one worker's Python for its stack. Python's faulthandler writes the stack from a signal
// handler, so it needs neither the GIL nor ptrace. SIGURG is ignored by default, so the signal
// harms no process that lacks the handler.
#ifndef PTLAUNCH_AGENT_SERVICES_STACK_COLLECTOR_H_
#define PTLAUNCH_AGENT_SERVICES_STACK_COLLECTOR_H_

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "agent/services/worker_socket.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

class StackCollector {
 public:
  // `pid` is the worker's, or 0 if it is not running.
  StackCollector(WorkerSocket& socket, int rank, pid_t pid);

  // Call it again and again. Returns whether the stack is whole.
  bool Poll();
  const v1::Stack& stack() const { return stack_; }
  // The process whose stack this is, if it is a Python process. It may be the worker's descendant.
  std::optional<pid_t> python() const { return python_; }

 private:
  enum class Stage : uint8_t { kMainThread, kAutogradThreads, kDone };

  void Signal(pid_t thread);
  void TakeText(std::string& text);

  WorkerSocket& socket_;
  int rank_;
  pid_t pid_;
  std::optional<pid_t> python_;
  Stage stage_ = Stage::kDone;
  // Those that have not been signalled yet.
  std::vector<pid_t> autograd_threads_;
  int polls_since_signal_ = 0;
  size_t bytes_ = 0;
  bool always_asleep_ = true;
  v1::Stack stack_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_SERVICES_STACK_COLLECTOR_H_
