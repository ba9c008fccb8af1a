#include "launcher/node/node.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <future>
#include <list>
#include <optional>
#include <thread>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/agent.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/node/connector.h"
#include "launcher/node/dial.h"
#include "launcher/status/handle.h"
#include "launcher/status/http_server.h"
#include "lib/job/capabilities.h"
#include "lib/job/layout_message.h"
#include "lib/os/random.h"
#include "lib/os/shortage.h"
#include "lib/os/task_thread.h"
#include "lib/rpc/client.h"

namespace ptlaunch {
namespace {

agent::Config MakeAgentConfig(const Job& job) {
  const Rendezvous& rendezvous = job.rendezvous;
  agent::Config config{.endpoint = rendezvous.endpoint.ToString(),
                       .timeouts = job.timeouts,
                       .uses_daemon = rendezvous.uses_daemon,
                       .no_restart_codes = job.no_restart_codes,
                       .device_names = job.device_names};
  config.settings.set_job_id(rendezvous.job_id);
  config.settings.set_min_nodes(rendezvous.min_nodes);
  config.settings.set_max_nodes(rendezvous.max_nodes);
  config.settings.set_max_restarts(job.max_restarts);
  config.settings.set_static_ranks(rendezvous.static_ranks);
  config.settings.set_worker_store(job.worker_store);
  config.settings.set_hang_timeout_ms(absl::ToInt64Milliseconds(job.timeouts.hang));
  config.settings.set_learns_hang_timeout(job.timeouts.stall_is_hang);
  *config.settings.mutable_layout() = ToMessage(job.layout);
  config.node.set_agent_id(RandomId());
  config.node.set_hostname(job.hostname);
  config.node.set_role(job.role);
  config.node.set_nproc(job.nproc);
  config.node.set_nproc_counts_gpus(job.nproc_counts_gpus);
  config.node.set_node_rank(rendezvous.node_rank);
  if (job.locality.list_position) config.node.set_list_position(*job.locality.list_position);
  config.node.set_switch_label(job.locality.switch_label);
  config.node.set_nvlink_domain(job.locality.nvlink_domain);
  config.node.set_wants_history(!job.logging.report_file.empty());
  config.node.set_capabilities(kCapabilities);
  return config;
}

// Wires up one machine, and carries out its Connector's decisions. A Node is never destroyed, so
// that a thread which is stuck in a name lookup can be left behind.
class Node {
 public:
  Node(const Job& job, const agent::LogFolder& logs, agent::KeeperLink keeper)
      : job_(job),
        config_(MakeAgentConfig(job)),
        agent_(
            loop_, job, config_, logs, std::move(keeper),
            {.send =
                 [this](v1::AgentState state) {
                   if (client_) {
                     client_->Send(std::move(state));
                   } else if (coordinator_) {
                     coordinator_->FromOwnAgent(std::move(state));
                   }
                 },
             .redial = [this] { Handle(agent::Redial{}); },
             .gloo_interface = [this](const v1::Ticket& ticket) { return GlooInterface(ticket); }}),
        handle_(
            loop_, job.rendezvous.job_id, config_.node.agent_id(), job.credentials.tls,
            [this](const absl::Status& status) {
              Warn(absl::StrCat("ptlaunch status cannot find this job: ", status.message()));
            },
            job.slurm_job_id),
        connector_(job.rendezvous, job.hostname, config_.node.agent_id()) {}

  int Run() {
    if (!job_.rendezvous.one_node()) {
      std::packaged_task<bool()> check([this] { return HostnameIsReachable(job_.hostname); });
      hostname_is_reachable_ = check.get_future();
      // Without the answer, gloo is told its interface, which is never wrong.
      if (!Attempt("", [&] { std::thread(std::move(check)).detach(); }).ok())
        hostname_is_reachable_ = {};
    }
    if (job_.http && job_.task_local_rank.value_or(0) == 0) {
      const auto serving = control::ServeHttp(*job_.http, handle_);
      serving.ok() ? agent_.output().Say(*serving) : Warn(serving.status().message());
    }
    Handle(node::Begin{});
    loop_.Run();
    return agent_.exit_code();
  }

 private:
  void Warn(std::string_view text) { agent_.output().Say(absl::StrCat("warning: ", text)); }

  void Handle(const node::Event& event) {
    const auto carry_out = absl::Overload{
        [this](node::DialAfter& dial) { StartDialling(dial); },
        [this](node::ProbeAfter& probe) { StartProbing(probe.delay); },
        [this](agent::Event& for_agent) { agent_.Post(std::move(for_agent)); },
    };
    for (node::Effect& effect : connector_.Handle(MonotonicNow(), event))
      std::visit(carry_out, effect);
  }

  void StartDialling(node::DialAfter dial) {
    client_.reset();
    dialler_->Post(
        [this, dial, first = !std::exchange(has_dialled_, true), check = hostname_is_reachable_] {
          if (first && check.valid()) check.wait_for(std::chrono::seconds(1));
          absl::SleepFor(dial.delay);
          loop_.Post(
              [this, dialled = Dial(job_, dial.role)]() mutable { OnDialled(std::move(dialled)); });
        });
  }

  void StartProbing(absl::Duration delay) {
    dialler_->Post([this, delay] {
      absl::SleepFor(delay);
      loop_.Post([this, found = ProbeEndpoint(job_, coordinator_id_)] { Handle(found); });
    });
  }

  void OnDialled(Dialled dialled) {
    if (!dialled.connection.ok()) {
      const absl::Status& error = dialled.connection.status();
      handle_.SetWaiting(
          absl::StrCat("the coordinator at ", config_.endpoint, ": ", error.message()));
      return Handle(node::DialFailed{error});
    }
    handle_.SetCoordinator(PeerEnd(dialled.connection->get()));
    const auto on_directive = [this](v1::Directive directive) {
      Handle(node::DirectiveCame{directive.has_run()});
      agent_.Post(std::move(directive));
    };
    if (dialled.listener) {
      if (const absl::Status status = Host(std::move(dialled.listener)); !status.ok())
        return agent_.GiveUp(status);
      coordinator_->AttachOwnAgent(job_.credentials.tokens, on_directive);
    } else {
      client_.emplace(loop_, *std::move(dialled.connection), job_.credentials,
                      rpc::Client::Handlers{on_directive, [this] { Handle(node::StreamEnded{}); }});
    }
    Handle(node::DialSucceeded{std::move(dialled.route), coordinator_.has_value()});
  }

  absl::Status Host(Fd listener) {
    const Rendezvous& rendezvous = job_.rendezvous;
    if (rendezvous.one_node()) dialler_.reset();
    const bool is_guarded = !job_.credentials.tokens.job.empty() || job_.credentials.tls.on();
    coordinator::Coordinator& coordinator = coordinator_.emplace(
        loop_,
        coordinator::HubConfig{
            .id = coordinator_id_,
            .job = coordinator::Config{.coordinator_id = coordinator_id_,
                                       .host = AgentId{config_.node.agent_id()},
                                       .settings = config_.settings,
                                       .timeouts = job_.timeouts,
                                       .epoch = MonotonicEpoch()},
            .token = job_.credentials.tokens.job,
            .is_closed = rendezvous.one_node(),
            // With several ports to choose from, the nodes find theirs by the id.
            .tells_job_id = is_guarded || rendezvous.port_choices > 1},
        job_.credentials.tls, [this](std::string text) { agent_.output().Say(std::move(text)); });
    if (!rendezvous.one_node()) {
      if (absl::Status status = coordinator.StartServer(); !status.ok()) return status;
      if (!LeavesFree(Fd(dup(listener.get())).get(), ReservedDescriptors() + rendezvous.min_nodes))
        return SystemError(EMFILE, "the coordinator cannot keep a connection to each node");
    }
    const HostPort served = LocalEnd(listener.get());
    Route(std::move(listener), coordinator);
    // Whatever address a one-node job names, its scripts may dial the same port on localhost.
    if (rendezvous.one_node() && served.host != kLoopbackAddress) {
      if (auto local = Listen({std::string(kLoopbackAddress), served.port}); local.ok())
        Route(*std::move(local), coordinator);
    }
    agent_.store().ShareCoordinatorPort(served.port);
    return absl::OkStatus();
  }

  // Serves gRPC and PyTorch's store on the one port that the user named, by each caller's first
  // byte.
  void Route(Fd listener, coordinator::Coordinator& coordinator) {
    const auto route = [this, &coordinator](Fd caller, char first_byte) {
      // HTTP/2 opens with "PRI * HTTP/2.0", and TLS with 0x16. The store's opcodes are lower.
      if (first_byte == 'P' || first_byte == 0x16) return coordinator.Serve(std::move(caller));
      agent_.store().ServeFromCoordinatorPort(std::move(caller));
    };
    listeners_.emplace_back(
        loop_, std::move(listener),
        [this, route](Fd caller) { agent_.doorway().Hold(std::move(caller), route); },
        Listener::Options{.on_starved = [this](const absl::Status& status) {
          agent_.store().AwaitsWorkersOnCoordinatorPort() ? agent_.GiveUp(status)
                                                          : Warn(status.message());
        }});
  }

  std::string GlooInterface(const v1::Ticket& ticket) const {
    if (ticket.node_address().empty()) return "";
    // A lookup that is still under way would stall gloo too, and naming the interface avoids it.
    const bool known =
        hostname_is_reachable_.valid() &&
        hostname_is_reachable_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    return known && hostname_is_reachable_.get() ? "" : InterfaceFor(ticket.node_address());
  }

  const Job& job_;
  agent::Config config_;
  EventLoop loop_;
  agent::Agent agent_;
  std::optional<coordinator::Coordinator> coordinator_;
  std::list<Listener> listeners_;
  std::optional<rpc::Client> client_;
  std::shared_future<bool> hostname_is_reachable_;
  bool has_dialled_ = false;
  // A job of one node dials only once, and then gives the thread back.
  std::optional<TaskThread> dialler_{std::in_place};
  // For the coordinator, should this node host it.
  const uint64_t coordinator_id_ = RandomId();
  control::HandleServer handle_;
  node::Connector connector_;
};

}  // namespace

void RunNode(const Job& job, const agent::LogFolder& logs, agent::KeeperLink keeper) {
  Node node(job, logs, std::move(keeper));
  _exit(node.Run());
}

}  // namespace ptlaunch
