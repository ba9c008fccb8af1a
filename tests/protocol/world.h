// The simulated machines: the real Connector and AgentCore on each node, the real Hub in a daemon
// or on the hosting node, and the streams between them.
#ifndef PTLAUNCH_TESTS_PROTOCOL_WORLD_H_
#define PTLAUNCH_TESTS_PROTOCOL_WORLD_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "agent/core/agent_core.h"
#include "launcher/coordinator/hub.h"
#include "launcher/node/connector.h"
#include "tests/protocol/referee.h"
#include "tests/protocol/timeline.h"
#include "tests/protocol/wire.h"
#include "tests/protocol/workers.h"

namespace ptlaunch::sim {

struct Stream;

struct Node {
  Node(Timeline& timeline, const agent::Config& config, const Rendezvous& rendezvous)
      : facts(config.node),
        process(timeline),
        core(config),
        connector(rendezvous, facts.hostname(), facts.agent_id()) {}

  uint64_t id() const { return facts.agent_id(); }

  v1::Node facts;
  Process process;
  agent::AgentCore core;
  node::Connector connector;
  Stream* stream = nullptr;
  std::shared_ptr<Workers> workers;
  // A partition, in each direction.
  Duration mute_until;
  Duration deaf_until;
  bool signalled = false;
};

struct Stream {
  StreamId id;
  Node& node;
  Wire<v1::AgentState> up;
  Wire<v1::Directive> down;
};

class World {
 public:
  // With `record`, every effect of every core goes into the transcript.
  World(Timeline& timeline, Referee& referee, const v1::Settings& settings, bool embedded,
        bool record);

  std::deque<Node>& nodes() { return nodes_; }
  Node* host() const { return host_; }
  bool has_coordinator() const { return hub_.has_value(); }
  bool succeeded() const { return succeeded_; }
  int unanswered_commands() const { return static_cast<int>(calls_.size()); }
  // When the last message that a node has sent so far arrives.
  Duration LastArrival() const;

  // Workers that start from now on finish at this time, or soon after their start.
  Duration work_ends;

  Node& AddNode(int node_rank, bool hosts);
  void StartDaemon();
  // Once no node is left, the clock may stop.
  void Close() { closed_ = true; }

  // Faults. A silent death closes no stream.
  void Crash(Node& node, bool silently);
  void Signal(Node& node);
  void ResetStream(Node& node);
  void KillDaemon(bool silently);
  void PauseDaemon(Duration until);
  void RunCommand(v1::ControlRequest::Action action, const Node& about);

 private:
  void TickNode(Node& node);
  void ToAgent(Node& node, agent::Event event);
  void CarryOut(Node& node, const agent::Effect& effect);
  void ToConnector(Node& node, node::Event event);
  void Dial(Node& node, node::Role role);
  void Connect(Node& node);
  void HangUp(Node& node);
  void End(Node& node, bool silently, bool by_fault);

  void StartHub(Node* host);
  void TickHub(uint64_t hub);
  void ToHub(uint64_t hub, coordinator::Event event);
  void CarryOut(const coordinator::Effect& effect);
  void EndHub(bool silently, bool by_fault);

  Timeline& timeline_;
  Referee& referee_;
  const v1::Settings& settings_;
  const bool embedded_;
  const bool record_;
  std::deque<Node> nodes_;
  std::deque<Stream> streams_;
  std::deque<Process> daemons_;
  uint64_t last_id_ = 0;
  bool succeeded_ = false;
  bool closed_ = false;

  // About the present coordinator.
  std::optional<coordinator::Hub> hub_;
  uint64_t hub_number_ = 0;
  Process* hub_process_ = nullptr;
  Node* host_ = nullptr;
  std::map<StreamId, Stream*> open_at_hub_;
  // The stream of each node's newest state.
  std::map<uint64_t, StreamId> newest_stream_;
  std::set<CallId> calls_;
};

}  // namespace ptlaunch::sim

#endif  // PTLAUNCH_TESTS_PROTOCOL_WORLD_H_
