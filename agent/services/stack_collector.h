#ifndef PTLAUNCH_AGENT_SERVICES_STACK_COLLECTOR_H_
#define PTLAUNCH_AGENT_SERVICES_STACK_COLLECTOR_H_

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "agent/services/worker_socket.h"
#include "lib/os/event_loop.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Asks each worker's Python for its main thread's stack. Python's faulthandler writes it from a
// signal handler, so it needs neither the interpreter's lock nor ptrace. SIGURG is ignored by
// default, so it harms no process that lacks the handler.
class StackCollector {
 public:
  struct Target {
    int rank = 0;
    pid_t pid = 0;  // 0 if it is not running.
  };

  StackCollector(EventLoop& loop, WorkerSocket& socket, std::vector<Target> targets,
                 std::string hostname, std::function<void(std::vector<v1::Stack>)> done);

 private:
  void Poll();

  WorkerSocket& socket_;
  std::vector<Target> targets_;
  std::string hostname_;
  std::function<void(std::vector<v1::Stack>)> done_;
  // For each target, in how many polls it was in uninterruptible sleep.
  std::vector<int> asleep_;
  int polls_ = 0;
  size_t bytes_ = 0;
  Timer timer_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_SERVICES_STACK_COLLECTOR_H_
