#include "tests/protocol/mesh.h"

#include <algorithm>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "lib/job/capabilities.h"

namespace ptlaunch::sim {
namespace {

constexpr Duration kTick = Milliseconds(400);
constexpr int kEndpointPort = 1;
constexpr uint64_t kOwnerKey = 1 << 30;

std::string AddressOf(int slot) { return absl::StrCat("10.0.0.", slot); }
HostPort Endpoint() { return {AddressOf(0), kEndpointPort}; }

}  // namespace

bool Mesh::Machine::coordinates() const {
  const auto claim = alive() && hub ? hub->claim() : std::nullopt;
  return claim && claim->in_office();
}

Mesh::Machine* Mesh::At(int slot) {
  return slots_[slot] != nullptr && slots_[slot]->alive() ? slots_[slot] : nullptr;
}

Mesh::Machine& Mesh::Add(int slot) {
  agent::Config config{.settings = settings_, .endpoint = "endpoint"};
  const uint64_t id = machines_.size() + 1;
  config.node.set_agent_id(id);
  config.node.set_hostname(absl::StrCat("n", id));
  config.node.set_nproc(1);
  config.node.set_capabilities(kCapabilities);
  config.node.set_standby_port(static_cast<int>(100 + id));
  config.node.set_takes_duty(true);
  Machine& machine = machines_.emplace_back(
      timeline_, slot, config,
      Rendezvous{.max_nodes = settings_.max_nodes(), .endpoint = Endpoint(), .is_host = slot == 0});
  slots_[slot] = &machine;
  referee_.NodeStarted(id, 1, {});
  timeline_.Note(absl::StrCat(machine.facts.hostname(), " starts in slot ", slot));
  ToConnector(machine, node::Begin{});
  TickMachine(machine);
  return machine;
}

void Mesh::Cut(int from, int to, Duration until) {
  cut_until_[from][to] = std::max(cut_until_[from][to], until);
}

void Mesh::Crash(Machine& machine, bool silently) {
  if (!machine.alive()) return;
  machine.process.Kill();
  machine.workers.reset();
  machine.is_dark = silently;
  if (machine.link != nullptr) silently ? machine.link->up.Break() : machine.link->up.Reset();
  for (const auto& [id, link] : machine.served) silently ? link->down.Break() : link->down.Reset();
}

void Mesh::TickMachine(Machine& machine) {
  if (!machine.alive()) return;
  if (!machine.process.paused()) {
    ToAgent(machine, Tick{});
    if (machine.hub) ToHub(machine, Tick{});
  }
  timeline_.After(kTick, [this, &machine] { TickMachine(machine); });
}

void Mesh::ToAgent(Machine& machine, agent::Event event) {
  machine.process.Post([this, &machine, event = std::move(event)] {
    for (const agent::Effect& effect : machine.core.Handle(timeline_.now(), event))
      CarryOut(machine, effect);
  });
}

void Mesh::CarryOut(Machine& machine, const agent::Effect& effect) {
  const auto later = [&](const agent::Event& event) {
    timeline_.After(timeline_.Latency(), [this, &machine, event] { ToAgent(machine, event); });
  };
  std::visit(
      absl::Overload{
          [&](const v1::AgentState& state) {
            if (machine.link != nullptr) machine.link->up.Send(state);
          },
          [&](const v1::Directive::OpenStore& open) {
            later(agent::StoreOpened{open.generation(), 1});
          },
          [&](const agent::CollectStacks& collect) {
            later(agent::StacksCollected{collect.survey});
          },
          [&](const agent::Redial& redial) { ToConnector(machine, redial); },
          [&](const agent::StartWorkers& start) {
            machine.workers = std::make_shared<Workers>(
                timeline_, referee_, machine.facts, start.ticket,
                [this, &machine](agent::Event event) { ToAgent(machine, std::move(event)); });
            machine.workers->Start(start.ticket.checks_pairs() ? timeline_.now() : work_ends);
            on_start(machine);
          },
          [&](const agent::AnswerWorker& answer) { machine.workers->Answer(answer); },
          [&](const agent::StopWorkers&) { machine.workers->Stop(); },
          [&](const agent::KillWorkers&) { machine.workers->Kill(); },
          [](agent::CheckHealth) {},
          [](const HistoryEntry&) {},
          [&](const JobEvent& event) {
            evictions_ += event.kind == JobEvent::Kind::kEviction ? 1 : 0;
          },
          [&](const agent::Say& say) {
            timeline_.Note(absl::StrCat(machine.facts.hostname(), ": ", say.text));
          },
          [&](const agent::Exit& exit) {
            succeeded_ |= !exit.cause;
            Crash(machine, /*silently=*/false);
          },
      },
      effect);
}

void Mesh::ToConnector(Machine& machine, node::Event event) {
  machine.process.Post([this, &machine, event = std::move(event)] {
    const auto carry_out = absl::Overload{
        [&](const node::DialAfter& dial) {
          if (Link* link = std::exchange(machine.link, nullptr)) link->up.Reset();
          machine.is_successor = false;
          timeline_.After(dial.delay + Milliseconds(1), [this, &machine, dial] {
            machine.process.Post([this, &machine, dial] { Dial(machine, dial); });
          });
        },
        [](const node::ProbeAfter&) {},
        [&](const agent::Event& for_agent) { ToAgent(machine, for_agent); },
    };
    const bool is_leaving = machine.core.phase() >= agent::AgentCore::Phase::kLeaving;
    for (const node::Effect& effect : machine.connector.Handle(timeline_.now(), event, is_leaving))
      std::visit(carry_out, effect);
  });
}

absl::StatusOr<Mesh::Machine*> Mesh::Reach(const Machine& caller, const HostPort& place) {
  const int slot = IsLoopback(place.host) ? caller.slot : place.host.back() - '0';
  Machine* machine = slots_[slot];
  if (timeline_.now() < std::max(cut_until_[caller.slot][slot], cut_until_[slot][caller.slot]) ||
      (machine != nullptr && machine->is_dark))
    return absl::UnavailableError("timed out");
  if (At(slot) == nullptr ||
      !(place.port == kEndpointPort ? machine->has_endpoint
                                    : place.port == machine->facts.standby_port()))
    return absl::NotFoundError("refused");
  return machine;
}

void Mesh::Dial(Machine& machine, const node::DialAfter& dial) {
  const HostPort place = dial.place.value_or(Endpoint());
  if (dial.takeover || (dial.role == node::Role::kHost && !machine.has_endpoint)) {
    StartHub(machine, dial.takeover);
    return Connect(machine, machine, {});
  }
  const auto server = Reach(machine, place);
  if (!server.ok()) {
    const Duration delay = absl::IsNotFound(server.status()) ? Duration() : Milliseconds(1200);
    return timeline_.After(delay, [this, &machine, error = server.status()] {
      ToConnector(machine, node::DialFailed{error});
    });
  }
  Connect(machine, **server, place);
}

// An empty `place` makes the link in memory to the machine's own coordinator.
void Mesh::Connect(Machine& machine, Machine& server, const HostPort& place) {
  const bool hosts = place.port == 0;
  const StreamId id{++last_id_};
  Link& link = links_.emplace_back(
      id, Wire<v1::AgentState>(timeline_, hosts ? nullptr : &cut_until_[machine.slot][server.slot]),
      Wire<v1::Directive>(timeline_, hosts ? nullptr : &cut_until_[server.slot][machine.slot]));
  machine.link = &link;
  link.up.on_message = [this, &server, id](const v1::AgentState& state) {
    ToHub(server, coordinator::StateReceived{id, "", state});
  };
  link.up.on_closed = [this, &server, id] { ToHub(server, coordinator::StreamClosed{id}); };
  link.down.on_message = [this, &machine, &link](const v1::Directive& directive) {
    machine.process.Post([this, &machine, &link, directive] {
      if (machine.link != &link) return;
      ToAgent(machine, directive);
      ToConnector(machine, node::DirectiveCame::From(directive));
    });
  };
  link.down.on_closed = [this, &machine, &link] {
    machine.process.Post([this, &machine, &link] {
      if (machine.link != &link) return;
      machine.link = nullptr;
      ToConnector(machine, node::StreamEnded{});
    });
  };
  // The kernel accepts the connection even while the server's process is paused.
  server.served[id] = &link;
  server.process.Post([this, &server, &link, serves = hosts || place.port == kEndpointPort] {
    if (serves || server.is_successor) return ToHub(server, coordinator::StreamOpened{link.id});
    server.served.erase(link.id);
    link.down.Close();
  });
  node::DialSucceeded dialled{.hosts = hosts, .peer = place};
  dialled.route.set_source_address(hosts ? std::string(kLoopbackAddress) : AddressOf(machine.slot));
  dialled.route.set_coordinator_address(hosts ? std::string(kLoopbackAddress) : place.host);
  ToConnector(machine, dialled);
}

void Mesh::StartHub(Machine& machine, const std::optional<node::Takeover>& takeover) {
  machine.hub_id = ++last_id_;
  coordinator::Config config{.coordinator_id = machine.hub_id,
                             .host = AgentId{machine.facts.agent_id()},
                             .settings = settings_,
                             .evict_after = Care().evict_after};
  if (takeover) {
    ++(takeover->is_reclaim() ? reclaims_ : takeovers_);
    config.inheritance = {takeover->term, takeover->succession, takeover->proven_gone,
                          machine.core.newest_ticket(), machine.core.history().entries()};
  }
  const bool is_successor = takeover && !takeover->is_reclaim();
  if (is_successor) {
    std::vector<HostPort> rivals = takeover->rivals;
    rivals.push_back(Endpoint());
    timeline_.After(
        {}, [this, &machine, rivals, id = machine.hub_id] { CallRival(machine, id, rivals, 0); });
  }
  (is_successor ? machine.is_successor : machine.has_endpoint) = true;
  const coordinator::HubConfig hub{.id = machine.hub_id, .job = config, .owner_key = kOwnerKey};
  if (machine.hub) {
    machine.hub->Reopen(hub);
  } else {
    machine.hub.emplace(hub);
  }
  timeline_.Note(absl::StrCat(machine.facts.hostname(), " starts coordinator ", machine.hub_id,
                              " in term ", takeover ? takeover->term : 0));
}

void Mesh::ToHub(Machine& machine, coordinator::Event event) {
  machine.process.Post([this, &machine, event = std::move(event)] {
    if (const auto* closed = std::get_if<coordinator::StreamClosed>(&event))
      machine.served.erase(closed->stream);
    if (machine.hub) CarryOut(machine, machine.hub->Handle(timeline_.now(), event));
  });
}

void Mesh::CarryOut(Machine& machine, const std::vector<coordinator::Effect>& effects) {
  const auto carry_out = absl::Overload{
      [&](const coordinator::Send& send) {
        if (const auto link = machine.served.find(send.stream); link != machine.served.end())
          link->second->down.Send(send.directive.Whole());
      },
      [&](const coordinator::CloseStream& close) {
        if (const auto link = machine.served.extract(close.stream)) link.mapped()->down.Close();
      },
      [&](const coordinator::Reply& reply) {
        if (const auto call = calls_.extract(reply.call)) call.mapped()(reply.reply);
      },
      [&](const coordinator::Say& say) { timeline_.Note(say.text); },
  };
  for (const coordinator::Effect& effect : effects) std::visit(carry_out, effect);
}

// As Envoy does.
void Mesh::CallRival(Machine& machine, uint64_t hub_id, const std::vector<HostPort>& rivals,
                     size_t turn) {
  std::optional<v1::Claim> claim =
      machine.alive() && machine.hub_id == hub_id ? machine.hub->claim() : std::nullopt;
  if (!claim) return;
  const HostPort& place = rivals[turn % rivals.size()];
  const auto rival = Reach(machine, place);
  timeline_.After(absl::IsUnavailable(rival.status()) ? Seconds(3) : kTick,
                  [=, this, &machine] { CallRival(machine, hub_id, rivals, turn + 1); });
  if (machine.process.paused() || !rival.ok() || (*rival)->process.paused() ||
      (place.port != kEndpointPort && !(*rival)->is_successor))
    return;
  claim->mutable_place()->set_address(AddressOf(machine.slot));
  claim->mutable_place()->set_port(machine.facts.standby_port());
  coordinator::Command command{CallId{++last_id_}};
  command.request.set_action(v1::ControlRequest::CLAIM);
  command.request.set_job_id(settings_.job_id());
  *command.request.mutable_claim() = *claim;
  v1::Place winner;
  winner.set_address(place.host);
  winner.set_port(place.port);
  calls_[command.call] = [=, this, &machine](const v1::ControlReply& reply) {
    if (!reply.prevails()) return;
    timeline_.After(timeline_.Latency(), [=, this, &machine] {
      machine.process.Post(
          [=, this, &machine] { CarryOut(machine, machine.hub->Yield(*claim, winner)); });
    });
  };
  timeline_.After(timeline_.Latency(),
                  [this, callee = *rival, command] { ToHub(*callee, command); });
}

void Mesh::Drain(Machine& coordinator, const Machine& about) {
  coordinator::Command command{CallId{++last_id_}};
  command.request.set_action(v1::ControlRequest::DRAIN);
  command.request.set_key(kOwnerKey);
  command.request.set_node(about.facts.hostname());
  ToHub(coordinator, std::move(command));
}

}  // namespace ptlaunch::sim
