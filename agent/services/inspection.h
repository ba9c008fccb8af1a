// This node's part in a survey: collects each worker's stack and records, in little over a second
// at most.
#ifndef PTLAUNCH_AGENT_SERVICES_INSPECTION_H_
#define PTLAUNCH_AGENT_SERVICES_INSPECTION_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "agent/services/observers.h"
#include "agent/services/stack_collector.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"

namespace ptlaunch::agent {

class Inspection {
 public:
  struct Context {
    EventLoop& loop;
    const Job& job;
    WorkerSocket& socket;
    Observers& observers;
    // By local rank. It grows as workers exit.
    const std::map<int, WorkerExited>& exits;
    int base_rank = 0;
  };

  // `pids` has each local rank's worker, or 0 if the worker is not running.
  Inspection(const Context& context, const std::vector<pid_t>& pids,
             std::function<void(StacksCollected)> done);

 private:
  struct Answer {
    v1::Records records;
    // Waiting any longer would not improve the answer.
    bool is_final = true;
  };

  void Poll();
  Answer AnswerOf(int local_rank) const;
  Answer AnswerOfLiving(const StackCollector& collector, const Observers::Observer* observer) const;
  void Finish(std::vector<v1::Records> records);

  Context context_;
  std::function<void(StacksCollected)> done_;
  uint32_t request_;
  absl::Duration began_;
  std::vector<StackCollector> collectors_;
  Timer timer_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_SERVICES_INSPECTION_H_
