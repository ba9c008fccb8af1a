#include "tests/protocol/simulation.h"

#include <algorithm>
#include <csignal>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "agent/agent_core.h"
#include "launcher/coordinator/hub.h"
#include "lib/job/layout_message.h"

namespace ptlaunch {
namespace {

using absl::Duration;
using absl::Milliseconds;
using absl::Seconds;
using coordinator::StreamId;
using Action = std::function<void()>;

constexpr Duration kStorm = Seconds(60);
constexpr Duration kTick = Milliseconds(500);
constexpr Duration kLimit = Seconds(2500);
constexpr int kAmpleBudget = 1000;

struct Agent {
  explicit Agent(const agent::Config& config) : core(config), node(config.node) {}

  agent::AgentCore core;
  v1::Node node;
  bool dead = false;
  StreamId stream = 0;
  Duration paused_until;
  // Like TCP, a partition holds messages back and loses none.
  Duration mute_until;
  Duration deaf_until;
  Duration last_sent;
  Duration last_received;
  v1::Ticket ticket;
  std::set<int> running;
  bool stopping = false;
};

struct Generation {
  int world_size = 0;
  std::map<int, uint64_t> holders;  // By rank.
  std::set<int> succeeded;
};

class Simulation {
 public:
  explicit Simulation(uint32_t seed) : random_(seed), embedded_(seed % 3 == 0) {
    settings_.set_job_id("job");
    settings_.set_max_nodes(2 + Draw(3));
    settings_.set_min_nodes(1 + Draw(settings_.max_nodes()));
    settings_.set_max_restarts(Draw(4) == 0 ? Draw(3) : kAmpleBudget);
    *settings_.mutable_layout() = ToMessage({});
    wanted_ = settings_.max_nodes() + Draw(3);
    work_ends_ = Within(kStorm + Seconds(20));
  }

  SimulationResult Run() {
    if (!embedded_) StartHub(nullptr);
    for (int i = 0; i < wanted_; ++i) At(Within(Seconds(5)), [this] { AddAgent(); });
    for (int faults = Draw(12); faults > 0; --faults) At(Within(kStorm), [this] { InjectFault(); });
    At(Seconds(6), [this] { Supervise(); });
    while (!queue_.empty() && result_.violation.empty()) {
      auto next = queue_.extract(queue_.begin());
      now_ = next.key();
      next.mapped()();
    }
    Require(result_.succeeded || settings_.max_restarts() != kAmpleBudget,
            "a healed cluster with restarts left did not finish its job");
    result_.generations = static_cast<int>(generations_.size());
    return result_;
  }

 private:
  int Draw(int count) { return static_cast<int>(random_() % count); }
  Duration Within(Duration most) { return most * Draw(1000) / 1000; }
  Duration Latency() {
    return now_ < kStorm && Draw(10) == 0 ? Within(Seconds(3)) : Within(Milliseconds(20));
  }
  void At(Duration time, Action action) { queue_.emplace(std::max(time, now_), std::move(action)); }
  void Note(const std::string& text) {
    absl::StrAppend(&result_.transcript, absl::ToInt64Milliseconds(now_), " ", text, "\n");
  }
  void Require(bool holds, const char* violation) {
    if (!holds && result_.violation.empty()) result_.violation = violation;
  }
  int Alive() const { return static_cast<int>(std::ranges::count(agents_, false, &Agent::dead)); }

  // Replaces lost nodes, as a scheduler would, while the job can still succeed.
  void Supervise() {
    const bool replaces = settings_.max_restarts() == kAmpleBudget && !result_.succeeded;
    if (replaces && (Alive() < wanted_ || (embedded_ && !hub_))) AddAgent();
    Require(now_ < kLimit, "a healed cluster did not converge");
    over_ = Alive() == 0;
    if (!over_) At(now_ + Seconds(5), [this] { Supervise(); });
  }

  void AddAgent() {
    agent::Config config{
        .settings = settings_, .endpoint = "hub", .standalone_coordinator = !embedded_};
    config.node.set_agent_id(agents_.size() + 1);
    config.node.set_hostname(absl::StrCat("n", agents_.size() + 1));
    config.node.set_nproc(1 + Draw(3));
    Agent& agent = agents_.emplace_back(config);
    if (embedded_ && !hub_) StartHub(&agent);
    TickAgent(agent);
  }

  void StartHub(Agent* host) {
    coordinator::HubConfig config{.id = ++hubs_};
    if (host != nullptr)
      config.job = {.coordinator_id = hubs_, .host = host->node.agent_id(), .settings = settings_};
    hub_.emplace(config);
    host_ = host;
    hub_paused_until_ = now_;
    TickHub(hubs_);
  }

  void TickHub(uint64_t hub) {
    if (hub != hubs_ || !hub_ || over_) return;
    if (now_ >= hub_paused_until_) ToHub(Tick{});
    At(now_ + kTick, [this, hub] { TickHub(hub); });
  }

  void TickAgent(Agent& agent) {
    if (agent.dead) return;
    if (now_ >= agent.paused_until) {
      if (agent.stream == 0) Dial(agent);
      ToAgent(agent, Tick{});
    }
    At(now_ + kTick, [this, &agent] { TickAgent(agent); });
  }

  void InjectFault() {
    ++faults_;
    if (agents_.empty()) return;
    Agent& agent = agents_[Draw(static_cast<int>(agents_.size()))];
    const Duration until = std::min(now_ + Within(Seconds(30)), kStorm);
    const int kind = Draw(9);
    Note(absl::StrCat("fault ", kind, " on ", agent.node.hostname(), " until ",
                      absl::ToInt64Milliseconds(until)));
    // An embedded coordinator shares its host's process, and reaches it on loopback.
    const bool hosts = &agent == host_;
    if (kind == 0 && !agent.running.empty()) {
      agent::WorkerExited exited{.local_rank = *agent.running.begin()};
      exited.exit_code = Draw(2);
      if (exited.exit_code == 0) exited.signal = SIGTERM;
      EndWorker(agent, exited);
    }
    if (kind == 1) Reset(agent);
    if (kind == 2 && !hosts) agent.mute_until = until;
    if (kind == 3 && !hosts) agent.deaf_until = until;
    if (kind == 4) agent.paused_until = std::max(agent.paused_until, until);
    if ((kind == 4 && hosts) || (kind == 5 && !embedded_))
      hub_paused_until_ = std::max(hub_paused_until_, until);
    if (kind == 6) End(agent, /*silently=*/Draw(2) == 0);
    if (kind == 7) ToAgent(agent, agent::StopSignalled{SIGTERM});
    if (kind == 8 && !embedded_ && hub_) {
      KillHub(/*silently=*/Draw(4) == 0);
      At(until, [this] { StartHub(nullptr); });
    }
  }

  void Dial(Agent& agent) {
    if (now_ < std::max(agent.mute_until, agent.deaf_until))
      return ToAgent(agent, agent::Disconnected{"timed out"});
    if (!hub_) return ToAgent(agent, agent::Disconnected{"refused", /*refused=*/true});
    agent.stream = ++last_stream_;
    streams_[agent.stream] = &agent;
    agent.last_sent = agent.last_received = now_;  // So it can overtake the old stream's messages.
    Up(agent, coordinator::StreamOpened{agent.stream});
    ToAgent(agent, agent::Connected{});
  }

  void Up(Agent& agent, coordinator::Event event) {
    agent.last_sent = std::max({agent.last_sent, now_ + Latency(), agent.mute_until});
    if (streams_.contains(agent.stream))
      At(agent.last_sent, [this, hub = hubs_, event = std::move(event)] {
        if (hub == hubs_) ToHub(event);
      });
  }

  // An empty directive closes the stream.
  void Down(StreamId stream, std::optional<v1::Directive> directive) {
    if (!streams_.contains(stream) || streams_[stream]->stream != stream) return;
    Agent& agent = *streams_[stream];
    agent.last_received =
        std::max({agent.last_received, now_ + Latency(), agent.deaf_until, agent.paused_until});
    At(agent.last_received, [this, &agent, stream, directive = std::move(directive)] {
      if (agent.stream != stream) return;
      if (directive) return ToAgent(agent, *directive);
      agent.stream = 0;
      ToAgent(agent, agent::Disconnected{"closed"});
    });
  }

  void Reset(Agent& agent) {
    if (agent.stream == 0) return;
    Up(agent, coordinator::StreamClosed{agent.stream});
    agent.stream = 0;
    ToAgent(agent, agent::Disconnected{"reset"});
  }

  void KillHub(bool silently) {
    for (const auto& [stream, agent] : streams_) {
      if (!silently) Down(stream, std::nullopt);
    }
    streams_.clear();
    hub_.reset();
    ++hubs_;
  }

  void End(Agent& agent, bool silently) {
    if (std::exchange(agent.dead, true)) return;
    if (!silently) Reset(agent);
    if (&agent == host_) KillHub(silently);
  }

  void ToHub(const coordinator::Event& event) {
    if (!hub_) return;
    if (now_ < hub_paused_until_)
      return At(hub_paused_until_, [this, hub = hubs_, event] {
        if (hub == hubs_) ToHub(event);
      });
    for (const coordinator::Effect& effect : hub_->Handle(now_, event)) {
      if (const auto* send = std::get_if<coordinator::Send>(&effect)) {
        if (send->directive.has_run() && streams_.contains(send->stream))
          CheckTicket(send->directive.run(), *streams_[send->stream]);
        Down(send->stream, send->directive);
      }
      if (const auto* close = std::get_if<coordinator::CloseStream>(&effect))
        Down(close->stream, std::nullopt);
      if (const auto* say = std::get_if<coordinator::Say>(&effect)) Note(say->text);
    }
  }

  Generation& GenerationOf(const v1::Ticket& ticket) {
    return generations_[{ticket.generation(), ticket.coordinator_id()}];
  }

  void CheckTicket(const v1::Ticket& ticket, const Agent& agent) {
    Generation& generation = GenerationOf(ticket);
    if (generation.world_size == 0) generation.world_size = ticket.world_size();
    Require(generation.world_size == ticket.world_size(), "a generation has two sizes");
    for (int rank = ticket.base_rank(); rank < ticket.base_rank() + agent.node.nproc(); ++rank) {
      Require(rank >= 0 && rank < ticket.world_size(), "a rank is outside the world");
      Require(generation.holders.emplace(rank, agent.node.agent_id()).first->second ==
                  agent.node.agent_id(),
              "two agents have one rank");
    }
    Require(ticket.restarts_used() <= settings_.max_restarts(), "the budget is overdrawn");
    Require(ticket.restarts_used() < ticket.generation() && ticket.restarts_used() <= faults_,
            "a failure was charged twice");
  }

  void ToAgent(Agent& agent, const agent::Event& event) {
    if (agent.dead) return;
    if (now_ < agent.paused_until)
      return At(agent.paused_until, [this, &agent, event] { ToAgent(agent, event); });
    const auto carry_out = absl::Overload{
        [&](const v1::AgentState& state) {
          Up(agent, coordinator::StateReceived{agent.stream, "", state});
        },
        [&](const v1::Directive::OpenStore& open) {
          At(now_ + Latency(),
             [this, &agent, open] { ToAgent(agent, agent::StoreOpened{open.generation(), 1}); });
        },
        [&](const agent::Redial&) {
          Up(agent, coordinator::StreamClosed{agent.stream});
          agent.stream = 0;
        },
        [&](const agent::StartWorkers& start) { StartWorkers(agent, start.ticket); },
        [&](const agent::StopWorkers&) {
          StopWorkers(agent, Draw(8) == 0 ? Seconds(40) : Seconds(1));
        },
        [&](const agent::KillWorkers&) { StopWorkers(agent, Milliseconds(50)); },
        [&](const agent::Say& say) { Note(absl::StrCat(agent.node.hostname(), ": ", say.text)); },
        [&](const agent::Exit& exit) {
          Require(agent.running.empty(), "an agent left its workers behind");
          const auto all_succeeded = [](const auto& entry) {
            return std::ssize(entry.second.succeeded) == entry.second.world_size;
          };
          Require(exit.cause || std::ranges::any_of(generations_, all_succeeded),
                  "an agent exited 0, though not all ranks had succeeded");
          result_.succeeded |= !exit.cause;
          End(agent, /*silently=*/false);
        },
        [](const auto&) {},
    };
    for (const agent::Effect& effect : agent.core.Handle(now_, event))
      std::visit(carry_out, effect);
  }

  void StartWorkers(Agent& agent, const v1::Ticket& ticket) {
    Require(agent.running.empty() && ticket.generation() > agent.ticket.generation(),
            "an agent runs two generations, or one twice");
    agent.ticket = ticket;
    agent.stopping = false;
    for (int local_rank = 0; local_rank < agent.node.nproc(); ++local_rank) {
      agent.running.insert(local_rank);
      At(std::max(work_ends_, now_) + Within(Seconds(4)),
         [this, &agent, local_rank, generation = ticket.generation()] {
           if (agent.ticket.generation() == generation && !agent.stopping)
             EndWorker(agent, {.local_rank = local_rank});
         });
    }
  }

  void StopWorkers(Agent& agent, Duration most) {
    agent.stopping = true;
    for (const int local_rank : agent.running) {
      // Some fail by themselves first, and some save their state and exit 0.
      agent::WorkerExited exited{.local_rank = local_rank, .exit_code = Draw(2), .stopped = true};
      At(now_ + Within(most),
         [this, &agent, exited, generation = agent.ticket.generation()]() mutable {
           exited.stopped = exited.ok() || Draw(2) == 0;
           if (agent.ticket.generation() == generation) EndWorker(agent, exited);
         });
    }
  }

  void EndWorker(Agent& agent, const agent::WorkerExited& exited) {
    if (agent.dead || agent.running.erase(exited.local_rank) == 0) return;
    if (exited.ok() && !exited.stopped)
      GenerationOf(agent.ticket).succeeded.insert(agent.ticket.base_rank() + exited.local_rank);
    const bool last = agent.running.empty();
    ToAgent(agent, exited);
    if (last)
      At(std::max(now_, agent.paused_until),
         [this, &agent] { ToAgent(agent, agent::WorkersGone{}); });
  }

  std::mt19937 random_;
  bool embedded_;
  v1::Settings settings_;
  int wanted_ = 0;
  Duration work_ends_;
  Duration now_;
  std::multimap<Duration, Action> queue_;
  std::deque<Agent> agents_;
  std::optional<coordinator::Hub> hub_;
  uint64_t hubs_ = 0;
  Agent* host_ = nullptr;
  Duration hub_paused_until_;
  std::map<StreamId, Agent*> streams_;
  StreamId last_stream_ = 0;
  std::map<std::pair<int64_t, uint64_t>, Generation> generations_;
  int faults_ = 0;
  bool over_ = false;
  SimulationResult result_;
};

}  // namespace

SimulationResult Simulate(uint32_t seed) { return Simulation(seed).Run(); }

}  // namespace ptlaunch
