// The coordinator in this node's process, and the ports at which it serves: the user's endpoint, or
// the node's standby port if the coordinator is a successor.
#ifndef PTLAUNCH_LAUNCHER_NODE_HOSTING_H_
#define PTLAUNCH_LAUNCHER_NODE_HOSTING_H_

#include <cstdint>
#include <list>
#include <optional>

#include "absl/status/status.h"
#include "agent/agent.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/node/envoy.h"
#include "launcher/node/search.h"
#include "lib/os/listener.h"
#include "lib/os/random.h"

namespace ptlaunch {

// Unset unless a successor could ever take over this job.
Fd ListenOnStandby(const Rendezvous& rendezvous);

class Hosting {
 public:
  Hosting(EventLoop& loop, const Job& job, const agent::Config& config, agent::Agent& agent,
          Fd standby);

  absl::Status HostAtEndpoint(Fd listener);
  absl::Status TakeOver(const node::Takeover& takeover);
  // The coordinator has stepped down. If it has the endpoint, it still sends callers on from there.
  void Retire() { is_successor_ = false; }

  // The node must have hosted.
  coordinator::Coordinator& coordinator() { return *coordinator_; }
  uint64_t first_coordinator_id() const { return first_coordinator_id_; }

 private:
  void Open(std::optional<coordinator::Inheritance> inheritance);
  void Route(Fd listener);

  EventLoop& loop_;
  const Job& job_;
  const agent::Config& config_;
  agent::Agent& agent_;
  const uint64_t first_coordinator_id_ = RandomId();
  std::optional<coordinator::Coordinator> coordinator_;
  std::list<Listener> listeners_;
  std::optional<Listener> standby_;
  bool is_successor_ = false;
  std::optional<Envoy> envoy_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_NODE_HOSTING_H_
