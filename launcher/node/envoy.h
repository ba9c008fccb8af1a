// Keeps putting a successor's claim to the other coordinators that its job may have. One may be the
// old coordinator, which was only cut off. Another may be a replacement at the user's endpoint.
#ifndef PTLAUNCH_LAUNCHER_NODE_ENVOY_H_
#define PTLAUNCH_LAUNCHER_NODE_ENVOY_H_

#include <functional>
#include <optional>
#include <vector>

#include "launcher/coordinator/coordinator.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"
#include "lib/os/task_thread.h"

namespace ptlaunch {

// An Envoy is never destroyed, so that its thread can be left behind in a name lookup.
class Envoy {
 public:
  Envoy(EventLoop& loop, const Job& job, coordinator::Coordinator& coordinator, int own_port);

  // Replaces any earlier rivals. The calls end when the coordinator has nothing left to claim.
  void Call(std::vector<HostPort> rivals);

 private:
  void CallNext();

  EventLoop& loop_;
  const Job& job_;
  coordinator::Coordinator& coordinator_;
  int own_port_;
  std::vector<HostPort> rivals_;
  absl::Duration began_;
  size_t next_ = 0;
  bool is_calling_ = false;
  bool was_answered_ = false;
  Timer pause_;
  TaskThread thread_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_NODE_ENVOY_H_
