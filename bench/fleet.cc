// Usage: fleet PORT SERVER_PID AGENTS (echo | QUIET_SECONDS)
//
// Real agent cores with 8 pretend workers each, each on a gRPC connection of its own. They form a
// job, stay quiet, and restart once. Against the echo server, each only waits for its first answer.
#include <unistd.h>

#include <ctime>
#include <deque>
#include <optional>
#include <print>

#include "absl/functional/overload.h"
#include "absl/log/check.h"
#include "agent/core/agent_core.h"
#include "lib/job/layout_message.h"
#include "lib/os/net.h"
#include "lib/os/spawn.h"
#include "lib/rpc/client.h"

namespace ptlaunch {
namespace {

constexpr int kNproc = 8;
constexpr int kMostConnecting = 512;

class Fleet {
 public:
  Fleet(int port, pid_t server, int size, std::optional<absl::Duration> quiet)
      : port_(port),
        size_(size),
        quiet_(quiet),
        tick_(loop_, [this] { TickAll(); }),
        fault_(loop_, [this] { FailOneWorker(); }) {
    CHECK_EQ(clock_getcpuclockid(server, &server_clock_), 0);
  }

  void Run() {
    BeginPhase();
    for (int i = 0; i < kMostConnecting; ++i) AddAgent();
    TickAll();
    loop_.Run();
  }

 private:
  struct Agent {
    agent::AgentCore core;
    std::optional<rpc::Client> client;
    bool answered = false;
    int last_order = 0;
    int first_running = 0;
  };

  double ServerSeconds() const {
    timespec time{};
    clock_gettime(server_clock_, &time);
    return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
  }

  void CountBytes(const auto& message, bool heartbeat) {
    (heartbeat ? heartbeat_bytes_ : bytes_) += static_cast<int64_t>(message.ByteSizeLong());
  }

  void BeginPhase() {
    began_ = MonotonicNow();
    server_before_ = ServerSeconds();
    bytes_ = heartbeat_bytes_ = 0;
  }

  void EndPhase(std::string_view name) {
    std::println(R"({{"phase": "{}", "seconds": {}, "cpu": {}, "bytes": {}, "all bytes": {}}})",
                 name, absl::ToDoubleSeconds(MonotonicNow() - began_),
                 ServerSeconds() - server_before_, bytes_ / size_,
                 (bytes_ + heartbeat_bytes_) / size_);
    std::fflush(stdout);
    BeginPhase();
  }

  void AddAgent() {
    if (std::ssize(agents_) == size_) return;
    agent::Config config{.standalone_coordinator = true};
    config.settings.set_job_id("fleet");
    config.settings.set_min_nodes(size_);
    config.settings.set_max_nodes(size_);
    config.settings.set_max_restarts(9);
    *config.settings.mutable_layout() = ToMessage({.tp = kNproc});
    config.node.set_agent_id(agents_.size() + 1);
    config.node.set_hostname("gpu-" + std::to_string(agents_.size()));
    config.node.set_nproc(kNproc);
    Agent& agent = agents_.emplace_back(agent::AgentCore(config));
    agent.client.emplace(
        loop_, Connect({"127.0.0.1", port_}, absl::Seconds(30)).value(), Credentials(),
        rpc::Client::Handlers{
            [this, &agent](const v1::Directive& directive) { OnDirective(agent, directive); },
            [] { CHECK(false) << "the server dropped an agent"; }});
    Handle(agent, agent::Connected{});
  }

  void OnDirective(Agent& agent, const v1::Directive& directive) {
    CountBytes(directive,
               std::exchange(agent.last_order, directive.order_case()) == directive.order_case());
    if (!std::exchange(agent.answered, true)) {
      AddAgent();
      if (++answered_ == size_ && !quiet_) {
        EndPhase("form");
        loop_.Stop();
      }
    }
    Handle(agent, directive);
  }

  // The echo server gets no heartbeats, so its figure is a true floor.
  void TickAll() {
    if (!quiet_) return;
    for (Agent& agent : agents_) Handle(agent, Tick{});
    tick_.Start(2 * kTickInterval);
  }

  void FailOneWorker() {
    EndPhase("quiet");
    failed_ = true;
    Handle(agents_.back(),
           WorkerExited{.local_rank = agents_.back().first_running++, .exit_code = 1});
  }

  void Handle(Agent& agent, const agent::Event& event) {
    const auto carry_out = absl::Overload{
        [&](v1::AgentState& state) {
          CountBytes(state, state.ping() && state.sequence() > 1);
          agent.client->Send(std::move(state));
        },
        [&](v1::Directive::OpenStore& open) {
          Handle(agent, agent::StoreOpened{open.generation(), 1});
        },
        [&](agent::StartWorkers&) {
          agent.first_running = 0;
          if (++starts_ % size_ != 0) return;
          EndPhase(starts_ == size_ ? "form" : "restart");
          starts_ == size_ ? fault_.Start(*quiet_) : loop_.Stop();
        },
        [&](agent::StopWorkers&) {
          CHECK(failed_) << "the job stopped before any worker failed, so a lease expired";
          while (agent.first_running < kNproc)
            Handle(agent, WorkerExited{.local_rank = agent.first_running++, .stopped = true});
          Handle(agent, agent::WorkersGone{});
        },
        [](agent::Redial&) { CHECK(false) << "an agent gave up on its coordinator"; },
        [](agent::Exit& exit) { CHECK(false) << exit.message; },
        [](auto&) {},
    };
    for (agent::Effect& effect : agent.core.Handle(MonotonicNow(), event))
      std::visit(carry_out, effect);
  }

  int port_;
  int size_;
  std::optional<absl::Duration> quiet_;
  clockid_t server_clock_ = 0;
  EventLoop loop_;
  std::deque<Agent> agents_;
  int answered_ = 0;
  int starts_ = 0;
  bool failed_ = false;
  int64_t bytes_ = 0;
  int64_t heartbeat_bytes_ = 0;
  absl::Duration began_;
  double server_before_ = 0;
  Timer tick_;
  Timer fault_;
};

}  // namespace
}  // namespace ptlaunch

int main(int argc, char** argv) {
  CHECK_EQ(argc, 5);
  ptlaunch::RaiseOpenFileLimit();
  const std::string last = argv[4];
  ptlaunch::Fleet fleet(
      std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]),
      last == "echo" ? std::nullopt : std::optional(absl::Seconds(std::stoi(last))));
  fleet.Run();
  _exit(0);
}
