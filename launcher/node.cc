#include "launcher/node.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/agent.h"
#include "launcher/control/handle.h"
#include "launcher/control/http_server.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/dial.h"
#include "launcher/port_router.h"
#include "lib/job/cause.h"
#include "lib/job/layout_message.h"
#include "lib/os/random.h"
#include "lib/rpc/client.h"

namespace ptlaunch {
namespace {

constexpr absl::Duration kFirstBackoff = absl::Milliseconds(20);
constexpr absl::Duration kLongestBackoff = absl::Seconds(1);
// The job before this one may still be letting go of the port.
constexpr absl::Duration kPortPatience = absl::Seconds(2);

agent::Config MakeAgentConfig(const Job& job) {
  const Rendezvous& rendezvous = job.rendezvous;
  agent::Config config{.endpoint = rendezvous.endpoint.ToString(),
                       .timeouts = job.timeouts,
                       .standalone_coordinator = rendezvous.standalone_coordinator,
                       .no_restart_codes = job.no_restart_codes,
                       .device_names = job.device_names};
  config.settings.set_job_id(rendezvous.job_id);
  config.settings.set_min_nodes(rendezvous.min_nodes);
  config.settings.set_max_nodes(rendezvous.max_nodes);
  config.settings.set_max_restarts(job.max_restarts);
  config.settings.set_static_ranks(rendezvous.static_ranks);
  config.settings.set_worker_store(job.worker_store);
  config.settings.set_hang_timeout_ms(absl::ToInt64Milliseconds(job.timeouts.hang));
  *config.settings.mutable_layout() = ToMessage(job.layout);
  config.node.set_agent_id(RandomId());
  config.node.set_hostname(job.hostname);
  config.node.set_role(job.role);
  config.node.set_nproc(job.nproc);
  config.node.set_node_rank(rendezvous.node_rank);
  if (job.locality.list_position) config.node.set_list_position(*job.locality.list_position);
  config.node.set_switch_label(job.locality.switch_label);
  config.node.set_nvlink_domain(job.locality.nvlink_domain);
  config.node.set_wants_history(!job.logging.report_file.empty());
  return config;
}

// It is never destroyed, which lets threads that are stuck in a name lookup be left behind.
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
             .redial =
                 [this] {
                   if (client_) DialLater();
                 },
             .gloo_interface = [this](const v1::Ticket& ticket) { return GlooInterface(ticket); }}),
        handle_(loop_, job.rendezvous.job_id, config_.node.agent_id(), job.credentials.tls),
        redial_(loop_, [this] { StartDialling(); }) {}

  int Run() {
    if (!job_.rendezvous.one_node()) {
      std::packaged_task<bool()> check([this] { return HostnameIsReachable(job_.hostname); });
      hostname_is_reachable_ = check.get_future();
      std::thread(std::move(check)).detach();
    }
    if (job_.http && job_.task_local_rank.value_or(0) == 0) {
      const auto serving = control::ServeHttp(*job_.http, handle_);
      agent_.output().Say(serving.ok() ? *serving
                                       : absl::StrCat("warning: ", serving.status().message()));
    }
    StartDialling();
    loop_.Run();
    return agent_.exit_code();
  }

 private:
  void StartDialling() {
    std::thread([this, first = !std::exchange(has_dialled_, true), check = hostname_is_reachable_] {
      if (first && check.valid()) check.wait_for(std::chrono::seconds(1));
      loop_.Post([this, dialled = Dial(job_)]() mutable { OnDialled(std::move(dialled)); });
    }).detach();
  }

  void OnDialled(Dialled dialled) {
    if (dialled.listener) Host(std::move(dialled.listener));
    if (!dialled.connection.ok()) return OnDialFailed(dialled.connection.status());
    port_held_since_.reset();
    handle_.SetCoordinator(PeerEnd(dialled.connection->get()));
    agent_.Post(agent::Connected{std::move(dialled.route), coordinator_.has_value()});
    if (coordinator_) {
      return coordinator_->AttachOwnAgent(job_.credentials.tokens, [this](v1::Directive directive) {
        OnDirective(std::move(directive));
      });
    }
    client_.emplace(
        loop_, *std::move(dialled.connection), job_.credentials,
        rpc::Client::Handlers{
            .on_directive = [this](v1::Directive directive) { OnDirective(std::move(directive)); },
            .on_closed = [this] { OnClosed(); }});
    answered_ = false;
  }

  void OnDialFailed(const absl::Status& error) {
    if (!absl::IsAlreadyExists(error)) {
      port_held_since_.reset();
    } else if (!port_held_since_) {
      port_held_since_ = MonotonicNow();
    }
    const std::string reason(error.message());
    if (absl::IsFailedPrecondition(error) ||
        (port_held_since_ && MonotonicNow() - *port_held_since_ >= kPortPatience)) {
      return agent_.Post(agent::CannotGoOn{MakeCause(v1::Cause::BAD_SETUP, reason)});
    }
    handle_.SetWaiting(absl::StrCat("the coordinator at ", config_.endpoint, ": ", reason));
    agent_.Post(agent::Disconnected{reason, absl::IsNotFound(error)});
    DialLater();
  }

  void OnDirective(v1::Directive directive) {
    answered_ = true;
    backoff_ = kFirstBackoff;
    if (directive.has_run()) has_run_ = true;
    agent_.Post(std::move(directive));
  }

  void OnClosed() {
    agent_.Post(agent::Disconnected{answered_ ? "the connection closed"
                                              : "the port is open, but no ptlaunch coordinator "
                                                "answers there, or its TLS settings differ"});
    DialLater();
  }

  void DialLater() {
    client_.reset();
    // Unevenly, so that a large job's agents do not all come back at the same moment.
    redial_.Start(backoff_ * absl::Uniform(random_, 0.5, 1.0));
    backoff_ = std::min(backoff_ * 1.5, kLongestBackoff);
  }

  void Host(Fd listener) {
    const uint64_t id = RandomId();
    coordinator::Coordinator& coordinator = coordinator_.emplace(
        loop_,
        coordinator::HubConfig{.id = id,
                               .job = coordinator::Config{.coordinator_id = id,
                                                          .host = config_.node.agent_id(),
                                                          .settings = config_.settings,
                                                          .timeouts = job_.timeouts,
                                                          .epoch = MonotonicEpoch()},
                               .token = job_.credentials.tokens.job},
        job_.credentials.tls, [this](std::string text) { agent_.output().Say(std::move(text)); });
    if (!job_.rendezvous.one_node()) coordinator.StartServer();
    const PortRouter& router = router_.emplace(
        loop_, std::move(listener),
        [&coordinator](Fd caller) { coordinator.Serve(std::move(caller)); },
        [this](Fd caller) { agent_.store().ServeFromCoordinatorPort(std::move(caller)); });
    agent_.store().ShareCoordinatorPort(router.port());
    if (!job_.rendezvous.one_node() && job_.rendezvous.is_host &&
        job_.rendezvous.port_choices == 1) {
      std::thread([this, id] { WatchForRival(id); }).detach();
    }
  }

  // A node that was told to host does so even if the endpoint is not its address, which may be
  // translated to it. But if two nodes were told, each would wait for the other in silence.
  void WatchForRival(uint64_t own_id) {
    for (; !has_run_; absl::SleepFor(kLongestBackoff)) {
      const RemoteEndpoint found = ProbeEndpoint(job_);
      if (found.is_this_machine || found.coordinator_id == own_id) return;
      if (!found.coordinator_id || has_run_) continue;
      return agent_.Post(agent::CannotGoOn{MakeCause(
          v1::Cause::JOIN_REFUSED,
          absl::StrCat("cannot join the job at ", config_.endpoint, ": ",
                       job_.rendezvous.static_ranks
                           ? "node rank 0 is already taken by the node that listens there; give "
                             "each node its own --node-rank"
                           : "it has a host already; give is_host=1 to one node only"))});
    }
  }

  std::string GlooInterface(const v1::Ticket& ticket) const {
    if (ticket.node_address().empty()) return "";
    // A lookup that is still under way would stall gloo too, and naming the interface avoids it.
    const bool known =
        hostname_is_reachable_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    return known && hostname_is_reachable_.get() ? "" : InterfaceFor(ticket.node_address());
  }

  const Job& job_;
  agent::Config config_;
  EventLoop loop_;
  agent::Agent agent_;
  std::optional<coordinator::Coordinator> coordinator_;
  std::optional<PortRouter> router_;
  std::optional<rpc::Client> client_;
  std::shared_future<bool> hostname_is_reachable_;
  std::atomic<bool> has_run_ = false;
  bool has_dialled_ = false;
  bool answered_ = false;
  std::optional<absl::Duration> port_held_since_;
  absl::BitGen random_;
  absl::Duration backoff_ = kFirstBackoff;
  control::HandleServer handle_;
  Timer redial_;
};

}  // namespace

void RunNode(const Job& job, const agent::LogFolder& logs, agent::KeeperLink keeper) {
  Node node(job, logs, std::move(keeper));
  _exit(node.Run());
}

}  // namespace ptlaunch
