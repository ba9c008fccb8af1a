// Usage: fleet PORT SERVER_PID AGENTS (echo | gather | hang | QUIET_SECONDS)
//
// Real agent cores with 8 pretend workers each, each on a gRPC connection of its own. They form a
// job, and then follow the script that the last argument names:
//
//   QUIET_SECONDS  stay quiet for that long, and restart once
//   gather         every rank gives 8 bytes to one all-gather over the world
//   hang           hang, restart, hang again, and exit with the verdict
//   echo           for the echo server: each agent only waits for its first answer
#include <unistd.h>

#include <ctime>
#include <deque>
#include <format>
#include <optional>
#include <print>

#include "absl/functional/overload.h"
#include "absl/log/check.h"
#include "agent/core/agent_core.h"
#include "lib/job/capabilities.h"
#include "lib/job/layout_message.h"
#include "lib/os/net.h"
#include "lib/os/spawn.h"
#include "lib/rpc/client.h"

namespace ptlaunch {
namespace {

constexpr int kNproc = 8;
constexpr int kMostConnecting = 512;

enum class Script : uint8_t { kEcho, kRestart, kGather, kHang };

// The ranks of a node wait in two places, so that each place's ranks are scattered over the job.
// Rank 0 is stopped, and so is the suspect.
std::vector<v1::Stack> StacksFrom(int base_rank) {
  constexpr int kFrames = 30;
  std::vector<v1::Stack> stacks(base_rank == 0 ? 3 : 2);
  for (int rank = base_rank; rank < base_rank + kNproc; ++rank)
    stacks[rank == 0 ? 2 : rank % 2].add_ranks(rank);
  if (base_rank == 0) stacks[2].set_condition(v1::Stack::STOPPED);
  for (int line = 0; line < 2 * kFrames; ++line) {
    stacks[line / kFrames].add_frames(
        std::format(R"(File "/opt/site-packages/torch/nn/module.py", line {} in forward)", line));
  }
  return stacks;
}

class Fleet {
 public:
  Fleet(int port, pid_t server, int size, Script script, absl::Duration quiet)
      : port_(port),
        server_(server),
        size_(size),
        script_(script),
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
    int base_rank = 0;
  };

  double ServerSeconds() const {
    timespec time{};
    clock_gettime(server_clock_, &time);
    return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
  }

  int64_t ServerPeakKib() const {
    const std::string status = ReadFile(std::format("/proc/{}/status", server_), 1 << 16).value();
    constexpr std::string_view kField = "VmHWM:";
    return std::stoll(status.substr(status.find(kField) + kField.size()));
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
    std::println(R"({{"phase": "{}", "seconds": {}, "cpu": {}, "bytes": {}, "all bytes": {}, )"
                 R"("peak": {}}})",
                 name, absl::ToDoubleSeconds(MonotonicNow() - began_),
                 ServerSeconds() - server_before_, bytes_ / size_,
                 (bytes_ + heartbeat_bytes_) / size_, ServerPeakKib() / 1024);
    std::fflush(stdout);
    BeginPhase();
  }

  void AddAgent() {
    if (std::ssize(agents_) == size_) return;
    agent::Config config{.uses_daemon = true};
    config.settings.set_job_id("fleet");
    config.settings.set_min_nodes(size_);
    config.settings.set_max_nodes(size_);
    config.settings.set_max_restarts(1);
    if (script_ == Script::kHang) {
      config.timeouts.hang = config.timeouts.startup = absl::Seconds(10);
      config.settings.set_hang_timeout_ms(absl::ToInt64Milliseconds(config.timeouts.hang));
      config.node.set_wants_history(agents_.empty());
    }
    *config.settings.mutable_layout() = ToMessage({.tp = kNproc});
    config.node.set_agent_id(agents_.size() + 1);
    config.node.set_hostname("gpu-" + std::to_string(agents_.size()));
    config.node.set_nproc(kNproc);
    config.node.set_capabilities(kCapabilities);
    Agent& agent = agents_.emplace_back(agent::AgentCore(config));
    agent.client.emplace(
        loop_, Connect({"127.0.0.1", port_}, absl::Seconds(30)).value(), Credentials(),
        rpc::Client::Handlers{
            [this, &agent](const v1::Directive& directive) { OnDirective(agent, directive); },
            [&agent] {
              CHECK(agent.core.phase() >= agent::AgentCore::Phase::kLeaving)
                  << "the server dropped an agent";
            }});
    Handle(agent, agent::Connected{});
  }

  void OnDirective(Agent& agent, const v1::Directive& directive) {
    CountBytes(directive,
               std::exchange(agent.last_order, directive.order_case()) == directive.order_case());
    if (!std::exchange(agent.answered, true)) {
      AddAgent();
      if (++answered_ == size_ && script_ == Script::kEcho) {
        EndPhase("form");
        loop_.Stop();
      }
    }
    Handle(agent, directive);
  }

  // The echo server gets no heartbeats, so its figure is a true floor.
  void TickAll() {
    if (script_ == Script::kEcho) return;
    for (Agent& agent : agents_) Handle(agent, Tick{});
    tick_.Start(2 * kTickInterval);
  }

  void FailOneWorker() {
    EndPhase("quiet");
    failed_ = true;
    Handle(agents_.back(),
           WorkerExited{.local_rank = agents_.back().first_running++, .exit_code = 1});
  }

  void AllStarted() {
    const bool is_first = starts_ == size_;
    EndPhase(is_first ? "form" : "restart");
    if (script_ == Script::kRestart) is_first ? fault_.Start(quiet_) : loop_.Stop();
    if (script_ == Script::kGather) OfferFrom(0);
  }

  // One node at a time, so that this process goes on answering the coordinator.
  void OfferFrom(int node) {
    Agent& agent = agents_[node];
    for (int rank = agent.base_rank; rank < agent.base_rank + kNproc; ++rank) {
      Handle(agent, agent::WorkerAsked{static_cast<uint64_t>(rank),
                                       {.rank = rank,
                                        .group = "world",
                                        .axes = {{1, size_ * kNproc}},
                                        .timeout_ms = 600'000,
                                        .payload = std::format("{:8}", rank)}});
    }
    if (node + 1 < size_) loop_.Post([this, node] { OfferFrom(node + 1); });
  }

  void CountDone(int total, std::string_view phase) {
    if (++done_ < total) return;
    EndPhase(phase);
    loop_.Stop();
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
        [&](agent::StartWorkers& start) {
          agent.first_running = 0;
          agent.base_rank = start.ticket.base_rank();
          if (++starts_ % size_ == 0) AllStarted();
        },
        [&](agent::AnswerWorker& reply) {
          CHECK_EQ(reply.answer->packed().substr(8 * reply.call, 8),
                   std::format("{:8}", reply.call));
          CountDone(size_ * kNproc, "gather");
        },
        [&](agent::CollectStacks& collect) {
          Handle(agent, agent::StacksCollected{collect.survey, StacksFrom(agent.base_rank)});
        },
        [&](agent::StopWorkers&) {
          CHECK(failed_ || script_ == Script::kHang)
              << "the job stopped before any worker failed, so a lease expired";
          while (agent.first_running < kNproc)
            Handle(agent, WorkerExited{.local_rank = agent.first_running++, .stopped = true});
          Handle(agent, agent::WorkersGone{});
        },
        [](agent::Redial&) { CHECK(false) << "an agent gave up on its coordinator"; },
        [&](agent::Exit& exit) {
          CHECK(script_ == Script::kHang && exit.message.contains("suspect rank 0"))
              << exit.message;
          CountDone(size_, "hang");
        },
        [](auto&) {},
    };
    for (agent::Effect& effect : agent.core.Handle(MonotonicNow(), event))
      std::visit(carry_out, effect);
  }

  int port_;
  pid_t server_;
  int size_;
  Script script_;
  absl::Duration quiet_;
  clockid_t server_clock_ = 0;
  EventLoop loop_;
  std::deque<Agent> agents_;
  int answered_ = 0;
  int starts_ = 0;
  int done_ = 0;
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
  using ptlaunch::Script;
  const std::string last = argv[4];
  const Script script = last == "echo"     ? Script::kEcho
                        : last == "gather" ? Script::kGather
                        : last == "hang"   ? Script::kHang
                                           : Script::kRestart;
  ptlaunch::Fleet fleet(std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]), script,
                        absl::Seconds(script == Script::kRestart ? std::stoi(last) : 0));
  fleet.Run();
  _exit(0);
}
