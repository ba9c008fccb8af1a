// The real agent and coordinator cores, joined by a pretend network under a virtual clock.
#ifndef PTLAUNCH_TESTS_PROTOCOL_CLUSTER_H_
#define PTLAUNCH_TESTS_PROTOCOL_CLUSTER_H_

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "agent/core/agent_core.h"
#include "launcher/coordinator/coordinator_core.h"
#include "lib/job/capabilities.h"

namespace ptlaunch {

// Every public method runs the cores until nothing more happens at the current time.
class Cluster {
 public:
  struct Agent {
    explicit Agent(const agent::Config& config)
        : id(config.node.agent_id()), nproc(config.node.nproc()), core(config) {}

    uint64_t id;
    int nproc;
    agent::AgentCore core;
    std::optional<StreamId> stream;
    // Messages to and from it are lost, and it cannot dial.
    bool cut_off = false;
    bool dead = false;
    bool workers_ignore_signals = false;
    bool workers_were_signalled = false;
    std::set<int> running;    // Local ranks.
    agent::WorkersGone gone;  // Follows the last of them.
    // What a survey finds, and the latest survey that the agent was asked for.
    std::vector<v1::Stack> stacks;
    std::vector<v1::Records> records;
    bool answers_surveys = true;
    uint64_t survey = 0;

    std::vector<v1::Ticket> tickets;
    std::deque<v1::CheckpointPlan> plans;
    std::vector<agent::CheckHealth> checks;
    std::vector<JobEvent> events;
    std::string said;
    std::map<uint64_t, wire::Reply> replies;
    std::optional<int> exit_code;
  };

  // For the agents added from now on.
  v1::Settings settings;
  Timeouts timeouts;
  Care care;
  bool watches_devices = false;
  int total_nodes = 0;
  uint64_t capabilities = kCapabilities;
  void Configure(int min_nodes, int max_nodes, int max_restarts, bool static_ranks);

  // With `hosts`, the agent starts a coordinator, which ends when the agent does.
  Agent& Add(const std::string& hostname, int node_rank, bool hosts = false, int nproc = 2);
  // A running static job on hosts a and b. Node a hosts the coordinator.
  std::pair<Agent&, Agent&> StartPair(int max_restarts);

  void Pass(absl::Duration time);
  // Time passes for the agents, while the coordinator's process does not run.
  void PauseCoordinator(absl::Duration time);

  void Deliver(Agent& agent, const agent::Event& event);
  void EndWorker(Agent& agent, const WorkerExited& exited);
  void Succeed(Agent& agent);
  // Both ends learn that the stream has closed. Returns its id.
  StreamId Reset(Agent& agent);
  void Crash(Agent& agent);
  void DeliverToCoordinator(const coordinator::Event& event);

  std::string coordinator_said;
  v1::ControlReply last_reply;
  // The most memory that a directive has taken, apart from the parts that nodes share.
  size_t largest_directive = 0;

 private:
  void Post(Agent& agent, const agent::Event& event);
  void Post(const coordinator::Event& event);
  void CarryOut(Agent& agent, const agent::Effect& effect);
  void CarryOut(const coordinator::Effect& effect);
  void Dial(Agent& agent);
  void HangUp(Agent& agent);
  void End(Agent& agent);
  void WorkerEnded(Agent& agent, const WorkerExited& exited);
  void Drain();

  absl::Duration now_;
  std::deque<Agent> agents_;
  Agent* host_ = nullptr;
  std::optional<coordinator::CoordinatorCore> coordinator_;
  bool paused_ = false;
  std::vector<coordinator::Event> backlog_;
  uint64_t last_stream_ = 0;
  std::deque<std::function<void()>> queue_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_TESTS_PROTOCOL_CLUSTER_H_
