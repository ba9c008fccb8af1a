#include "launcher/node/hosting.h"

#include <unistd.h>

#include <cerrno>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/os/shortage.h"

namespace ptlaunch {

Fd ListenOnStandby(const Rendezvous& rendezvous) {
  if (rendezvous.one_node() || rendezvous.static_ranks || rendezvous.uses_daemon ||
      rendezvous.total_nodes == rendezvous.min_nodes)
    return {};
  return Listen({"", 0}).value_or(Fd());
}

Hosting::Hosting(EventLoop& loop, const Job& job, const agent::Config& config, agent::Agent& agent,
                 Fd standby)
    : loop_(loop), job_(job), config_(config), agent_(agent) {
  if (!standby) return;
  // Until the node takes over, it drops each caller, which shows only that the node is alive.
  const auto serve = [this](Fd caller, char) {
    if (is_successor_) coordinator_->Serve(std::move(caller));
  };
  standby_.emplace(
      loop, std::move(standby),
      [this, serve](Fd caller) {
        if (is_successor_) agent_.doorway().Hold(std::move(caller), serve);
      },
      Listener::Options{});
}

absl::Status Hosting::HostAtEndpoint(Fd listener) {
  const Rendezvous& rendezvous = job_.rendezvous;
  Open(std::nullopt);
  if (!rendezvous.one_node()) {
    if (absl::Status status = coordinator_->StartServer(); !status.ok()) return status;
    if (!LeavesFree(Fd(dup(listener.get())).get(), ReservedDescriptors() + rendezvous.min_nodes))
      return SystemError(EMFILE, "the coordinator cannot keep a connection to each node");
  }
  const HostPort served = LocalEnd(listener.get());
  Route(std::move(listener));
  // Whatever address a one-node job names, its scripts may dial the same port on localhost.
  if (rendezvous.one_node() && served.host != kLoopbackAddress) {
    if (auto local = Listen({std::string(kLoopbackAddress), served.port}); local.ok())
      Route(*std::move(local));
  }
  agent_.store().ShareCoordinatorPort(served.port);
  return absl::OkStatus();
}

absl::Status Hosting::TakeOver(const node::Takeover& takeover) {
  Open(coordinator::Inheritance{takeover.term, takeover.succession, takeover.proven_gone,
                                agent_.core().newest_ticket(), agent_.core().history().entries()});
  // This node's earlier coordinator left its server running at the endpoint. Rivals call there, so
  // no envoy is needed.
  if (takeover.is_reclaim()) return absl::OkStatus();
  absl::Status status = coordinator_->StartServer();
  if (status.ok() && !envoy_) {
    status = Attempt("cannot take the coordinator over", [this] {
      envoy_.emplace(loop_, job_, *coordinator_, config_.node.standby_port());
    });
  }
  if (!status.ok()) return status;
  is_successor_ = true;
  envoy_->Call(takeover.rivals);
  return status;
}

void Hosting::Open(std::optional<coordinator::Inheritance> inheritance) {
  const Rendezvous& rendezvous = job_.rendezvous;
  const uint64_t id = coordinator_ ? RandomId() : first_coordinator_id_;
  const bool is_guarded = !job_.credentials.tokens.job.empty() || job_.credentials.tls.on();
  const coordinator::HubConfig config{
      .id = id,
      .job = coordinator::Config{.coordinator_id = id,
                                 .host = AgentId{config_.node.agent_id()},
                                 .settings = config_.settings,
                                 .timeouts = job_.timeouts,
                                 .epoch = MonotonicEpoch(),
                                 .evict_after = job_.care.evict_after,
                                 .crash_loop = job_.care.crash_loop,
                                 .total_nodes = rendezvous.one_node() ? 1 : rendezvous.total_nodes,
                                 .inheritance = std::move(inheritance)},
      .token = job_.credentials.tokens.job,
      .is_closed = rendezvous.one_node(),
      // With several ports to choose from, the nodes find theirs by the id.
      .tells_job_id = is_guarded || rendezvous.port_choices > 1};
  if (coordinator_) return coordinator_->Reopen(config);
  coordinator_.emplace(loop_, config, job_.credentials.tls,
                       [this](std::string text) { agent_.output().Say(std::move(text)); });
}

// Serves gRPC and PyTorch's store on the one port that the user named, by each caller's first byte.
void Hosting::Route(Fd listener) {
  const auto route = [this](Fd caller, char first_byte) {
    // HTTP/2 opens with "PRI * HTTP/2.0", and TLS with 0x16. The store's opcodes are lower.
    if (first_byte == 'P' || first_byte == 0x16) return coordinator_->Serve(std::move(caller));
    agent_.store().ServeFromCoordinatorPort(std::move(caller));
  };
  listeners_.emplace_back(
      loop_, std::move(listener),
      [this, route](Fd caller) { agent_.doorway().Hold(std::move(caller), route); },
      Listener::Options{.on_starved = [this](const absl::Status& status) {
        agent_.store().AwaitsWorkersOnCoordinatorPort()
            ? agent_.GiveUp(status)
            : agent_.output().Say(absl::StrCat("warning: ", status.message()));
      }});
}

}  // namespace ptlaunch
