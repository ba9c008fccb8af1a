#include "tests/protocol/world.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "lib/job/capabilities.h"
#include "tests/protocol/recording.h"

namespace ptlaunch::sim {
namespace {

// The longest tick that the cores count in full.
constexpr Duration kTick = Milliseconds(400);
constexpr uint64_t kOwnerKey = 1 << 30;

v1::Stack StackOf(const Node& node) {
  v1::Stack stack;
  stack.set_hostname(node.facts.hostname());
  stack.add_frames(node.id() % 3 == 0 ? "in load" : "in /torch/distributed/all_reduce");
  for (int i = 0; node.workers && i < node.facts.nproc(); ++i)
    stack.add_ranks(node.workers->ticket().base_rank() + i);
  return stack;
}

}  // namespace

World::World(Timeline& timeline, Referee& referee, const v1::Settings& settings, bool embedded,
             bool record)
    : timeline_(timeline),
      referee_(referee),
      settings_(settings),
      embedded_(embedded),
      record_(record) {}

Duration World::LastArrival() const {
  Duration last;
  for (const Stream& stream : streams_) last = std::max(last, stream.up.last_arrival());
  return last;
}

Node& World::AddNode(int node_rank, bool hosts) {
  agent::Config config{.settings = settings_, .endpoint = "hub", .uses_daemon = !embedded_};
  config.timeouts.hang = Milliseconds(settings_.hang_timeout_ms());
  config.node.set_agent_id(nodes_.size() + 1);
  config.node.set_hostname(absl::StrCat("n", nodes_.size() + 1));
  config.node.set_nproc(1 + timeline_.Draw(4));
  config.node.set_node_rank(node_rank);
  config.node.set_wants_history(timeline_.OneIn(3));
  // Some nodes state no capability, as those of the first release do.
  config.node.set_capabilities(timeline_.OneIn(4) ? 0 : kCapabilities);
  Node& node = nodes_.emplace_back(
      timeline_, config, Rendezvous{.max_nodes = settings_.max_nodes(), .is_host = hosts});
  if (hosts) host_ = &node;
  timeline_.Note(absl::StrCat(node.facts.hostname(), " starts", hosts ? " as the host" : ""));
  timeline_.After({}, [this, &node] {
    ToConnector(node, node::Begin{});
    TickNode(node);
  });
  return node;
}

void World::TickNode(Node& node) {
  if (node.process.dead()) return;
  if (!node.process.paused()) {
    if (settings_.hang_timeout_ms() > 0 && node.workers && node.workers->making_progress())
      ToAgent(node, agent::Progressed{});
    ToAgent(node, Tick{});
  }
  timeline_.After(kTick, [this, &node] { TickNode(node); });
}

void World::ToAgent(Node& node, agent::Event event) {
  node.process.Post([this, &node, event = std::move(event)] {
    if (const auto* directive = std::get_if<v1::Directive>(&event))
      referee_.Received(node.id(), *directive);
    for (const agent::Effect& effect : node.core.Handle(timeline_.now(), event))
      CarryOut(node, effect);
  });
}

void World::CarryOut(Node& node, const agent::Effect& effect) {
  if (record_) timeline_.Note(absl::StrCat(node.facts.hostname(), " > ", Describe(effect)));
  const auto later = [&](const agent::Event& event) {
    timeline_.After(timeline_.Latency(), [this, &node, event] { ToAgent(node, event); });
  };
  std::visit(absl::Overload{
                 [&](const v1::AgentState& state) {
                   referee_.Sent(state);
                   if (node.stream != nullptr) node.stream->up.Send(state);
                 },
                 [&](const v1::Directive::OpenStore& open) {
                   later(agent::StoreOpened{open.generation(), 1});
                 },
                 [&](const agent::CollectStacks& collect) {
                   later(agent::StacksCollected{collect.survey, {StackOf(node)}});
                 },
                 [&](const agent::Redial& redial) { ToConnector(node, redial); },
                 [&](const agent::StartWorkers& start) {
                   node.workers = std::make_shared<Workers>(
                       timeline_, referee_, node.facts, start.ticket,
                       [this, &node](agent::Event event) { ToAgent(node, std::move(event)); });
                   node.workers->Start(work_ends);
                 },
                 [&](const agent::AnswerWorker& answer) { node.workers->Answer(answer); },
                 [&](const agent::StopWorkers&) { node.workers->Stop(); },
                 [&](const agent::KillWorkers&) { node.workers->Kill(); },
                 [](agent::CheckHealth) {},
                 [](const JobEvent&) {},
                 [](const HistoryEntry&) {},
                 [&](const agent::Say& say) {
                   timeline_.Note(absl::StrCat(node.facts.hostname(), ": ", say.text));
                 },
                 [&](const agent::Exit& exit) {
                   referee_.NodeExited(node.id(), exit.cause ? exit.cause->exit_code() : 0);
                   succeeded_ |= !exit.cause;
                   End(node, /*silently=*/false, /*by_fault=*/node.signalled);
                 },
             },
             effect);
}

void World::ToConnector(Node& node, node::Event event) {
  node.process.Post([this, &node, event = std::move(event)] {
    const auto carry_out = absl::Overload{
        [&](const node::DialAfter& dial) {
          HangUp(node);
          timeline_.After(dial.delay, [this, &node, role = dial.role] {
            node.process.Post([this, &node, role] { Dial(node, role); });
          });
        },
        [&](const node::ProbeAfter&) { ToConnector(node, node::ProbeFound::kThisNode); },
        [&](const agent::Event& for_agent) { ToAgent(node, for_agent); },
    };
    for (const node::Effect& effect : node.connector.Handle(timeline_.now(), event))
      std::visit(carry_out, effect);
  });
}

void World::Dial(Node& node, node::Role role) {
  if (role == node::Role::kHost) {
    StartHub(&node);
  } else if (timeline_.now() < std::max(node.mute_until, node.deaf_until)) {
    return timeline_.After(Seconds(3), [this, &node] {
      ToConnector(node, node::DialFailed{absl::UnavailableError("timed out")});
    });
  } else if (!hub_) {
    return ToConnector(node, node::DialFailed{absl::NotFoundError("refused")});
  }
  Connect(node);
}

void World::Connect(Node& node) {
  const bool hosts = &node == host_;
  const StreamId id{++last_id_};
  Stream& stream = streams_.emplace_back(
      id, node, Wire<v1::AgentState>(timeline_, hosts ? nullptr : &node.mute_until),
      Wire<v1::Directive>(timeline_, hosts ? nullptr : &node.deaf_until));
  node.stream = open_at_hub_[id] = &stream;
  stream.up.on_message = [this, id, hub = hub_number_](const v1::AgentState& state) {
    ToHub(hub, coordinator::StateReceived{id, "", state});
  };
  stream.up.on_closed = [this, id, hub = hub_number_] {
    ToHub(hub, coordinator::StreamClosed{id});
  };
  stream.down.on_message = [this, &node, &stream](const v1::Directive& directive) {
    node.process.Post([this, &node, &stream, directive] {
      if (node.stream != &stream) return;
      ToAgent(node, directive);
      ToConnector(node, node::DirectiveCame::From(directive));
    });
  };
  stream.down.on_closed = [this, &node, &stream] {
    node.process.Post([this, &node, &stream] {
      if (node.stream != &stream) return;
      HangUp(node);
      ToConnector(node, node::StreamEnded{});
    });
  };
  ToHub(hub_number_, coordinator::StreamOpened{id});
  ToConnector(node, node::DialSucceeded{.hosts = hosts});
}

void World::HangUp(Node& node) {
  if (Stream* stream = std::exchange(node.stream, nullptr)) stream->up.Reset();
}

void World::ResetStream(Node& node) {
  if (node.stream != nullptr && &node != host_) node.stream->down.on_closed();
}

void World::Signal(Node& node) {
  node.signalled = true;
  referee_.Dismissed(node.id());
  ToAgent(node, agent::StopSignalled{SIGTERM});
}

void World::Crash(Node& node, bool silently) {
  if (node.process.dead()) return;
  referee_.NodeCrashed(node.id());
  End(node, silently, /*by_fault=*/true);
}

void World::End(Node& node, bool silently, bool by_fault) {
  node.process.Kill();
  node.workers.reset();
  if (silently && node.stream != nullptr) node.stream->up.Break();
  if (!silently) HangUp(node);
  if (&node == host_) EndHub(silently, by_fault);
}

void World::StartDaemon() {
  if (!hub_) StartHub(nullptr);
}

void World::StartHub(Node* host) {
  coordinator::HubConfig config{.id = ++hub_number_, .owner_key = kOwnerKey};
  if (host != nullptr)
    config.job = {
        .coordinator_id = hub_number_, .host = AgentId{host->id()}, .settings = settings_};
  hub_.emplace(config);
  hub_process_ = host != nullptr ? &host->process : &daemons_.emplace_back(timeline_);
  referee_.CoordinatorStarted();
  timeline_.Note("a coordinator starts");
  TickHub(hub_number_);
}

void World::TickHub(uint64_t hub) {
  if (hub != hub_number_ || closed_) return;
  if (!hub_process_->paused()) ToHub(hub, Tick{});
  timeline_.After(kTick, [this, hub] { TickHub(hub); });
}

void World::ToHub(uint64_t hub, coordinator::Event event) {
  if (hub != hub_number_) return;
  hub_process_->Post([this, event = std::move(event)] {
    if (const auto* received = std::get_if<coordinator::StateReceived>(&event)) {
      if (!open_at_hub_.contains(received->stream)) return;
      StreamId& newest = newest_stream_[received->state.node().agent_id()];
      newest = std::max(newest, received->stream);
      referee_.Heard(received->state);
    } else if (const auto* closed = std::get_if<coordinator::StreamClosed>(&event)) {
      const auto entry = open_at_hub_.extract(closed->stream);
      if (!entry) return;
      const uint64_t node = entry.mapped()->node.id();
      if (newest_stream_[node] == closed->stream) referee_.StreamClosed(node);
    } else {
      referee_.CoordinatorTicked();
    }
    for (const coordinator::Effect& effect : hub_->Handle(timeline_.now(), event)) CarryOut(effect);
  });
}

void World::CarryOut(const coordinator::Effect& effect) {
  if (record_) timeline_.Note("hub > " + Describe(effect));
  std::visit(absl::Overload{
                 [&](const coordinator::Send& send) {
                   const auto open = open_at_hub_.find(send.stream);
                   if (open == open_at_hub_.end()) return;
                   const v1::Directive directive = send.directive.Whole();
                   referee_.Told(open->second->node.id(), directive);
                   open->second->down.Send(directive);
                 },
                 [&](const coordinator::CloseStream& close) {
                   if (const auto open = open_at_hub_.extract(close.stream))
                     open.mapped()->down.Close();
                 },
                 [&](const coordinator::Reply& reply) {
                   referee_.Require(calls_.erase(reply.call) == 1, "a command got two replies");
                 },
                 [&](const coordinator::Say& say) { timeline_.Note(say.text); },
             },
             effect);
}

void World::KillDaemon(bool silently) {
  if (embedded_ || !hub_) return;
  hub_process_->Kill();
  EndHub(silently, /*by_fault=*/true);
}

void World::PauseDaemon(Duration until) {
  if (!embedded_ && hub_) hub_process_->PauseUntil(until);
}

void World::EndHub(bool silently, bool by_fault) {
  host_ = nullptr;
  if (!hub_) return;
  timeline_.Note("the coordinator ends");
  referee_.CoordinatorEnded(by_fault);
  for (const auto& [id, stream] : std::exchange(open_at_hub_, {}))
    silently ? stream->down.Break() : stream->down.Reset();
  calls_.clear();
  newest_stream_.clear();
  hub_.reset();
  ++hub_number_;
}

void World::RunCommand(v1::ControlRequest::Action action, const Node& about) {
  if (!hub_) return;
  coordinator::Command command{CallId{++last_id_}};
  command.request.set_action(action);
  command.request.set_key(kOwnerKey);
  command.request.set_node(about.facts.hostname());
  if (action == v1::ControlRequest::STOP) referee_.StopRequested();
  calls_.insert(command.call);
  ToHub(hub_number_, std::move(command));
}

}  // namespace ptlaunch::sim
