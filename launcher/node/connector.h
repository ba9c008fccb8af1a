// Decides how a node reaches its coordinator: whether to host the coordinator or dial it, when to
// try again, and when to give up. It has no clock or socket, so the simulator can drive it.
//
//   dialling -> connected -> dialling again, when the stream ends
//            -> hosting -> dialling again, when the coordinator steps down
//            -> gave up
#ifndef PTLAUNCH_LAUNCHER_NODE_CONNECTOR_H_
#define PTLAUNCH_LAUNCHER_NODE_CONNECTOR_H_

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "agent/core/events.h"
#include "launcher/node/search.h"
#include "lib/job/job.h"
#include "lib/job/timing.h"

namespace ptlaunch::node {

enum class Role : uint8_t {
  kJoin,
  kHost,
  // Host if the endpoint's name resolves to an address of this machine, and otherwise join.
  kHostIfOwnAddress,
};

// Whether new nodes may come to the job's endpoint.
inline bool EndpointAdmitsNewNodes(const Rendezvous& rendezvous) {
  return rendezvous.total_nodes == 0 && rendezvous.port_choices == 1;
}

// Events, besides the agent's own request to Redial.
struct Begin {};
struct DialSucceeded {
  v1::Route route;
  // The node has taken the endpoint's port and started the coordinator.
  bool hosts = false;
  // The far end of the connection.
  HostPort peer;
};
struct DialFailed {
  // NotFound if nothing listens at the endpoint, AlreadyExists if this node should host but another
  // program has the port, and FailedPrecondition if the node cannot listen at all.
  // ResourceExhausted if this process has no descriptor or thread left.
  absl::Status error;
};
struct DirectiveCame {
  static DirectiveCame From(const v1::Directive& directive);

  bool is_ticket = false;
  // Set if the directive comes from a coordinator in office, to a node of its job.
  std::optional<v1::Succession> succession;
  std::optional<HostPort> moved;
};
struct StreamEnded {};
enum class ProbeFound : uint8_t { kThisNode, kAnotherCoordinator, kNobody };
using Event = std::variant<Begin, DialSucceeded, DialFailed, DirectiveCame, StreamEnded, ProbeFound,
                           agent::Redial>;

// Effects. An agent::Event is for this node's agent.
// Drop any stream, and after the delay make one attempt to host or to connect.
struct DialAfter {
  absl::Duration delay;
  Role role = Role::kJoin;
  // Set if the attempt is not at the user's endpoint.
  std::optional<HostPort> place;
  // Set if the node must start a coordinator at `place`: its standby port, or the endpoint for a
  // reclaim.
  std::optional<Takeover> takeover;
};
// After the delay, find out who answers at the endpoint.
struct ProbeAfter {
  absl::Duration delay;
};
using Effect = std::variant<DialAfter, ProbeAfter, agent::Event>;

class Connector {
 public:
  // `standby_port` is where the node would serve as a successor.
  Connector(Rendezvous rendezvous, const std::string& hostname, uint64_t agent_id,
            int standby_port = 0);

  // A node that `is_leaving` never takes over.
  std::vector<Effect> Handle(absl::Duration now, const Event& event, bool is_leaving = false);

 private:
  enum class Phase : uint8_t { kDialling, kConnected, kHosting, kGaveUp };

  std::vector<Effect> On(const Begin&);
  std::vector<Effect> On(const DialSucceeded& dialled);
  std::vector<Effect> On(const DialFailed& failed);
  std::vector<Effect> On(const DirectiveCame& came);
  std::vector<Effect> On(const StreamEnded&);
  std::vector<Effect> On(ProbeFound found);
  std::vector<Effect> On(const agent::Redial&);
  void Miss(std::optional<Search::Sign> sign, agent::Disconnected problem);
  DialAfter DialNext();
  std::vector<Effect> GiveUp(const v1::Cause& cause);

  Rendezvous rendezvous_;
  std::string hostname_;
  Role role_;
  std::minstd_rand random_;
  Search search_;
  Search::Step step_;
  // The far end of the present stream, and whether that is a coordinator in office.
  Search::Coordinator peer_;
  bool peer_is_in_office_ = false;
  // What is wrong at the search's first stop.
  agent::Disconnected problem_;
  bool is_leaving_ = false;
  bool has_endpoint_ = false;
  Phase phase_ = Phase::kDialling;
  absl::Duration now_;
  absl::Duration backoff_;
  absl::Duration longest_backoff_ = kLongestDialPause;
  std::optional<absl::Duration> port_held_since_;
  bool stream_was_answered_ = false;
  bool job_has_started_ = false;
};

}  // namespace ptlaunch::node

#endif  // PTLAUNCH_LAUNCHER_NODE_CONNECTOR_H_
