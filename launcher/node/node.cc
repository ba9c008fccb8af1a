#include "launcher/node/node.h"

#include <unistd.h>

#include <chrono>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/agent.h"
#include "launcher/node/batch_host.h"
#include "launcher/node/connector.h"
#include "launcher/node/dial.h"
#include "launcher/node/hosting.h"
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

agent::Config MakeAgentConfig(const Job& job, const Fd& standby, bool watches_devices) {
  const Rendezvous& rendezvous = job.rendezvous;
  agent::Config config{.endpoint = rendezvous.endpoint.ToString(),
                       .timeouts = job.timeouts,
                       .uses_daemon = rendezvous.uses_daemon,
                       .no_restart_codes = job.no_restart_codes,
                       .device_names = job.device_names,
                       .care = job.care,
                       .watches_devices = watches_devices,
                       .is_closed = rendezvous.total_nodes > 0,
                       .keeps_history = !job.logging.history_file.empty(),
                       .epoch = MonotonicEpoch()};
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
  config.node.set_wants_history(!job.logging.report_file.empty() || config.keeps_history);
  config.node.set_capabilities(kCapabilities);
  if (standby) config.node.set_standby_port(LocalEnd(standby.get()).port);
  config.node.set_takes_duty(!job.care.on_event.empty() || config.keeps_history ||
                             job.in_slurm_step);
  config.node.set_slurm_node(job.slurm_node);
  return config;
}

// Wires up one machine, and carries out its Connector's decisions. A Node is never destroyed, so
// that a thread which is stuck in a name lookup can be left behind.
class Node {
 public:
  Node(const Job& job, const agent::LogFolder& logs, agent::KeeperLink keeper, NodeLife& life,
       std::optional<agent::DeviceWatcher> watcher, Fd standby)
      : job_(job),
        life_(life),
        config_(MakeAgentConfig(job, standby, watcher.has_value())),
        agent_(
            loop_, job, config_, logs, std::move(keeper), std::move(watcher),
            {.send =
                 [this](v1::AgentState state) {
                   if (client_) {
                     client_->Send(std::move(state));
                   } else if (hosts_) {
                     hosting_.coordinator().FromOwnAgent(std::move(state));
                   }
                 },
             .redial = [this] { Handle(agent::Redial{}); },
             .gloo_interface = [this](const v1::Ticket& ticket) { return GlooInterface(ticket); },
             .on_checked = [this] { Handle(node::Begin{}); },
             .on_ending = [this](const Ending& ending) { NoteEnding(ending); }}),
        hosting_(loop_, job, config_, agent_, std::move(standby)),
        handle_(
            loop_, job.rendezvous.job_id, config_.node.agent_id(), job.credentials.tls,
            [this](const absl::Status& status) {
              Warn(absl::StrCat("ptlaunch status cannot find this job: ", status.message()));
            },
            job.slurm_job_id),
        connector_(job.rendezvous, job.hostname, config_.node.agent_id(),
                   config_.node.standby_port()) {}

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
    if (job_.in_slurm_step && !job_.rendezvous.one_node()) batch_host_.emplace(loop_, job_, agent_);
    if (job_.care.health_check.empty()) Handle(node::Begin{});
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
    for (node::Effect& effect : connector_.Handle(
             MonotonicNow(), event, agent_.core().phase() >= agent::AgentCore::Phase::kLeaving))
      std::visit(carry_out, effect);
  }

  void StartDialling(const node::DialAfter& dial) {
    client_.reset();
    if (std::exchange(hosts_, false)) {
      hosting_.Retire();
      agent_.SetQuiet(job_.logging.is_merged);
      life_.speaks_for_job = false;
    }
    if (!life_.has_verdict) life_.is_herald = false;
    dialler_->Post(
        [this, dial, first = !std::exchange(has_dialled_, true), check = hostname_is_reachable_] {
          if (first && check.valid()) check.wait_for(std::chrono::seconds(1));
          absl::SleepFor(dial.delay);
          loop_.Post([this, dial, dialled = Dial(job_, dial)]() mutable {
            OnDialled(dial, std::move(dialled));
          });
        });
  }

  void StartProbing(absl::Duration delay) {
    dialler_->Post([this, delay] {
      absl::SleepFor(delay);
      loop_.Post(
          [this, found = ProbeEndpoint(job_, hosting_.first_coordinator_id())] { Handle(found); });
    });
  }

  void OnDialled(const node::DialAfter& dial, Dialled dialled) {
    if (!dialled.connection.ok()) {
      const absl::Status& error = dialled.connection.status();
      handle_.SetWaiting(
          absl::StrCat("the coordinator at ", config_.endpoint, ": ", error.message()));
      return Handle(node::DialFailed{error});
    }
    const HostPort peer = PeerEnd(dialled.connection->get());
    handle_.SetCoordinator(peer);
    const auto on_directive = [this](v1::Directive directive) {
      OnDirective(std::move(directive));
    };
    if (dialled.listener || dial.takeover) {
      if (job_.rendezvous.one_node()) dialler_.reset();
      const absl::Status status = dial.takeover
                                      ? hosting_.TakeOver(*dial.takeover)
                                      : hosting_.HostAtEndpoint(std::move(dialled.listener));
      if (!status.ok()) return agent_.GiveUp(status);
      hosts_ = true;
      port_to_announce_ = dial.takeover ? std::optional(peer.port) : std::nullopt;
      hosting_.coordinator().AttachOwnAgent(job_.credentials.tokens, on_directive);
    } else {
      client_.emplace(loop_, *std::move(dialled.connection), job_.credentials,
                      rpc::Client::Handlers{on_directive, [this] { Handle(node::StreamEnded{}); }});
    }
    Handle(node::DialSucceeded{std::move(dialled.route), hosts_, peer});
  }

  void OnDirective(v1::Directive directive) {
    const auto came = node::DirectiveCame::From(directive);
    if (came.succession) NoteStanding(directive);
    if (came.moved && hosts_ && was_in_doubt_) {
      agent_.output().Say(absl::StrCat(
          job_.hostname,
          " was cut off, and the nodes that it took for lost have carried the job on"));
    }
    // The directive goes first, because the Connector may answer it by closing the link.
    agent_.Post(std::move(directive));
    Handle(came);
  }

  void NoteStanding(const v1::Directive& directive) {
    if (const auto port = std::exchange(port_to_announce_, std::nullopt); port && hosts_) {
      agent_.SetQuiet(false);
      agent_.output().Say(
          absl::StrCat(job_.hostname, " has taken over the coordinator, on port ", *port));
      life_.saw_loss = true;
    }
    was_in_doubt_ = directive.in_doubt();
    if (batch_host_) batch_host_->Take(directive);
    if (life_.has_verdict) return;
    const v1::Succession& succession = directive.succession();
    life_.speaks_for_job =
        hosts_ && !directive.in_doubt() && !succession.on_loss() && !succession.has_goodbye();
    life_.is_herald = directive.duty() == v1::Directive::HERALD && !directive.in_doubt();
    life_.has_verdict = directive.has_verdict();
    if (directive.ended().cause().kind() == v1::Cause::NODE_LOST) life_.saw_loss = true;
  }

  void NoteEnding(const Ending& ending) {
    const v1::Cause::Kind kind = ending.cause.value_or(v1::Cause()).kind();
    if (kind != v1::Cause::NODE_LOST && kind != v1::Cause::RENDEZVOUS_TIMED_OUT) return;
    life_.saw_loss = true;
    life_.was_stranded = !life_.has_verdict;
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
  NodeLife& life_;
  agent::Config config_;
  EventLoop loop_;
  agent::Agent agent_;
  Hosting hosting_;
  // The agent's link leads to the coordinator in this process.
  bool hosts_ = false;
  // Set if that coordinator has taken the job over, and the user has not been told yet.
  std::optional<int> port_to_announce_;
  bool was_in_doubt_ = false;
  std::optional<BatchHostWatch> batch_host_;
  std::optional<rpc::Client> client_;
  std::shared_future<bool> hostname_is_reachable_;
  bool has_dialled_ = false;
  // A job of one node dials only once, and then gives the thread back.
  std::optional<TaskThread> dialler_{std::in_place};
  control::HandleServer handle_;
  node::Connector connector_;
};

}  // namespace

void RunNode(const Job& job, const agent::LogFolder& logs, agent::KeeperLink keeper,
             NodeLife& life) {
  // The watcher is forked first, so that it inherits no listening socket.
  auto watcher = agent::ForkDeviceWatcher(job);
  Node node(job, logs, std::move(keeper), life, std::move(watcher),
            ListenOnStandby(job.rendezvous));
  _exit(node.Run());
}

}  // namespace ptlaunch
