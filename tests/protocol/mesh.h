// Simulated machines that all can reach each other, and of which each may come to host a
// coordinator. Unlike World, a mesh can have several coordinators at once, and can be split.
#ifndef PTLAUNCH_TESTS_PROTOCOL_MESH_H_
#define PTLAUNCH_TESTS_PROTOCOL_MESH_H_

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "agent/core/agent_core.h"
#include "launcher/coordinator/hub.h"
#include "launcher/node/connector.h"
#include "tests/protocol/referee.h"
#include "tests/protocol/wire.h"
#include "tests/protocol/workers.h"

namespace ptlaunch::sim {

class Mesh {
 public:
  static constexpr int kMostSlots = 8;
  struct Link;

  // A slot is an address. Slot 0 is the user's endpoint.
  struct Machine {
    Machine(Timeline& timeline, int at, const agent::Config& config, const Rendezvous& rendezvous)
        : slot(at),
          facts(config.node),
          process(timeline),
          core(config),
          connector(rendezvous, facts.hostname(), facts.agent_id(), facts.standby_port()) {}

    bool alive() const { return !process.dead(); }
    // Its coordinator is in office.
    bool coordinates() const;

    int slot;
    v1::Node facts;
    Process process;
    agent::AgentCore core;
    node::Connector connector;
    Link* link = nullptr;
    std::shared_ptr<Workers> workers;
    // Its address answers nothing, and does not even refuse.
    bool is_dark = false;

    std::optional<coordinator::Hub> hub;
    uint64_t hub_id = 0;
    bool has_endpoint = false;
    bool is_successor = false;
    std::map<StreamId, Link*> served;
  };

  struct Link {
    StreamId id;
    Wire<v1::AgentState> up;
    Wire<v1::Directive> down;
  };

  Mesh(Timeline& timeline, Referee& referee, const v1::Settings& settings)
      : timeline_(timeline), referee_(referee), settings_(settings) {}

  std::deque<Machine>& machines() { return machines_; }
  // Null if the slot has no live machine.
  Machine* At(int slot);
  bool succeeded() const { return succeeded_; }
  int takeovers() const { return takeovers_; }
  int reclaims() const { return reclaims_; }
  int evictions() const { return evictions_; }

  Duration work_ends;
  // Called once the machine has started a generation's workers.
  std::function<void(Machine&)> on_start;

  Machine& Add(int slot);
  // Nothing passes from one slot to the other until then.
  void Cut(int from, int to, Duration until);
  void Crash(Machine& machine, bool silently);
  void ToAgent(Machine& machine, agent::Event event);
  void Drain(Machine& coordinator, const Machine& about);

 private:
  void TickMachine(Machine& machine);
  void CarryOut(Machine& machine, const agent::Effect& effect);
  void ToConnector(Machine& machine, node::Event event);
  void Dial(Machine& machine, const node::DialAfter& dial);
  void Connect(Machine& machine, Machine& server, const HostPort& place);
  // The live machine that a connection reaches, or else the error.
  absl::StatusOr<Machine*> Reach(const Machine& caller, const HostPort& place);

  void StartHub(Machine& machine, const std::optional<node::Takeover>& takeover);
  void ToHub(Machine& machine, coordinator::Event event);
  void CarryOut(Machine& machine, const std::vector<coordinator::Effect>& effects);
  void CallRival(Machine& machine, uint64_t hub_id, const std::vector<HostPort>& rivals,
                 size_t turn);

  Timeline& timeline_;
  Referee& referee_;
  const v1::Settings& settings_;
  std::deque<Machine> machines_;
  std::deque<Link> links_;
  std::array<Machine*, kMostSlots> slots_{};
  std::array<std::array<Duration, kMostSlots>, kMostSlots> cut_until_{};
  std::map<CallId, std::function<void(const v1::ControlReply&)>> calls_;
  uint64_t last_id_ = 0;
  bool succeeded_ = false;
  int takeovers_ = 0;
  int reclaims_ = 0;
  int evictions_ = 0;
};

}  // namespace ptlaunch::sim

#endif  // PTLAUNCH_TESTS_PROTOCOL_MESH_H_
