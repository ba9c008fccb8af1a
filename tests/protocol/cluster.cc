#include "tests/protocol/cluster.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/log/check.h"
#include "lib/job/layout_message.h"

namespace ptlaunch {

void Cluster::Configure(int min_nodes, int max_nodes, int max_restarts, bool static_ranks) {
  settings.set_min_nodes(min_nodes);
  settings.set_max_nodes(max_nodes);
  settings.set_max_restarts(max_restarts);
  settings.set_static_ranks(static_ranks);
  *settings.mutable_layout() = ToMessage({});
}

Cluster::Agent& Cluster::Add(const std::string& hostname, int node_rank, bool hosts, int nproc) {
  agent::Config config{.settings = settings,
                       .endpoint = "host:1",
                       .timeouts = timeouts,
                       .no_restart_codes = {99},
                       .care = care,
                       .watches_devices = watches_devices};
  config.node.set_takes_duty(true);
  config.node.set_agent_id(agents_.size() + 1);
  config.node.set_hostname(hostname);
  config.node.set_node_rank(node_rank);
  config.node.set_nproc(nproc);
  config.node.set_capabilities(capabilities);
  Agent& agent = agents_.emplace_back(config);
  if (hosts) {
    host_ = &agent;
    coordinator_.emplace(coordinator::Config{100 + agent.id,
                                             AgentId{agent.id},
                                             settings,
                                             timeouts,
                                             {},
                                             care.evict_after,
                                             care.crash_loop,
                                             total_nodes});
  }
  Dial(agent);
  Drain();
  return agent;
}

std::pair<Cluster::Agent&, Cluster::Agent&> Cluster::StartPair(int max_restarts) {
  Configure(2, 2, max_restarts, /*static_ranks=*/true);
  Agent& a = Add("a", 0, /*hosts=*/true);
  return {a, Add("b", 1)};
}

void Cluster::Pass(absl::Duration time) {
  for (const absl::Duration end = now_ + time; now_ < end;) {
    now_ += kTickInterval;
    if (!paused_) Post(Tick{});
    for (Agent& agent : agents_) {
      Post(agent, Tick{});
      if (!agent.stream) Dial(agent);
    }
    Drain();
  }
}

void Cluster::PauseCoordinator(absl::Duration time) {
  paused_ = true;
  Pass(time);
  paused_ = false;
  Post(Tick{});  // The worst order: the timer fires before the messages that waited are read.
  for (const coordinator::Event& event : std::exchange(backlog_, {})) Post(event);
  Drain();
}

void Cluster::Deliver(Agent& agent, const agent::Event& event) {
  Post(agent, event);
  Drain();
}

void Cluster::DeliverToCoordinator(const coordinator::Event& event) {
  Post(event);
  Drain();
}

void Cluster::EndWorker(Agent& agent, const WorkerExited& exited) {
  WorkerEnded(agent, exited);
  Drain();
}

void Cluster::Succeed(Agent& agent) {
  for (const int local_rank : std::set(agent.running)) EndWorker(agent, {.local_rank = local_rank});
}

StreamId Cluster::Reset(Agent& agent) {
  const StreamId stream = *agent.stream;
  HangUp(agent);
  Deliver(agent, agent::Disconnected{"reset"});
  return stream;
}

void Cluster::Crash(Agent& agent) {
  End(agent);
  Drain();
}

void Cluster::Post(Agent& agent, const agent::Event& event) {
  queue_.emplace_back([this, &agent, event] {
    if (agent.dead) return;
    if (const auto* directive = std::get_if<v1::Directive>(&event);
        directive && directive->has_checkpoints())
      agent.plans.push_back(directive->checkpoints());
    for (const agent::Effect& effect : agent.core.Handle(now_, event)) CarryOut(agent, effect);
  });
}

void Cluster::Post(const coordinator::Event& event) {
  if (paused_) return backlog_.push_back(event);
  queue_.emplace_back([this, event] {
    if (!coordinator_) return;
    for (const coordinator::Effect& effect : coordinator_->Handle(now_, event)) CarryOut(effect);
  });
}

void Cluster::CarryOut(Agent& agent, const agent::Effect& effect) {
  const auto end_workers = [&](int signal) {
    for (const int local_rank : std::set(agent.running)) {
      WorkerEnded(agent, {.local_rank = local_rank, .signal = signal, .stopped = true});
    }
  };
  std::visit(absl::Overload{
                 [&](const v1::AgentState& state) {
                   if (agent.stream && !agent.cut_off)
                     Post(coordinator::StateReceived{*agent.stream, "", state});
                 },
                 [&](const v1::Directive::OpenStore& open) {
                   Post(agent, agent::StoreOpened{open.generation(), 1});
                 },
                 [&](const agent::AnswerWorker& answer) {
                   agent.replies[answer.call] = agent::ToReply(*answer.answer);
                 },
                 [&](const agent::CollectStacks& collect) {
                   agent.survey = collect.survey;
                   if (agent.answers_surveys)
                     Post(agent,
                          agent::StacksCollected{collect.survey, agent.stacks, agent.records});
                 },
                 [&](const agent::Redial&) { HangUp(agent); },
                 [&](const agent::StartWorkers& start) {
                   CHECK(agent.running.empty()) << "two generations at once";
                   agent.tickets.push_back(start.ticket);
                   agent.workers_were_signalled = false;
                   for (int i = 0; i < agent.nproc; ++i) agent.running.insert(i);
                 },
                 [&](const agent::StopWorkers& stop) {
                   agent.workers_were_signalled = true;
                   if (!agent.workers_ignore_signals) end_workers(stop.signal);
                 },
                 [&](const agent::KillWorkers&) { end_workers(SIGKILL); },
                 [&](agent::CheckHealth check) { agent.checks.push_back(check); },
                 [](const HistoryEntry&) {},
                 [&](const JobEvent& event) { agent.events.push_back(event); },
                 [&](const agent::Say& say) {
                   agent.said += say.scope == agent::Say::Scope::kVerbose ? "" : say.text + "\n";
                 },
                 [&](const agent::Exit& exit) {
                   CHECK(agent.running.empty()) << "an agent left its workers behind";
                   agent.exit_code = exit.cause ? exit.cause->exit_code() : 0;
                   End(agent);
                 },
             },
             effect);
}

void Cluster::CarryOut(const coordinator::Effect& effect) {
  const auto at_other_end = [this](StreamId stream, const agent::Event& event) {
    for (Agent& agent : agents_) {
      if (agent.stream != stream || agent.cut_off) continue;
      if (std::holds_alternative<agent::Disconnected>(event)) agent.stream.reset();
      Post(agent, event);
    }
  };
  std::visit(absl::Overload{
                 [&](const coordinator::Send& send) {
                   largest_directive =
                       std::max(largest_directive, send.directive.own.SpaceUsedLong());
                   at_other_end(send.stream, send.directive.Whole());
                 },
                 [&](const coordinator::CloseStream& close) {
                   at_other_end(close.stream, agent::Disconnected{"closed"});
                 },
                 [&](const coordinator::Reply& reply) { last_reply = reply.reply; },
                 [&](const coordinator::Say& say) {
                   coordinator_said += say.log_only ? "" : say.text + "\n";
                 },
             },
             effect);
}

void Cluster::Dial(Agent& agent) {
  if (agent.dead) return;
  if (agent.cut_off) return Post(agent, agent::Disconnected{"timed out"});
  if (!coordinator_) return Post(agent, agent::Disconnected{"refused", /*refused=*/true});
  agent.stream = StreamId{++last_stream_};
  Post(agent, agent::Connected{.in_process = &agent == host_});
}

void Cluster::HangUp(Agent& agent) {
  const std::optional<StreamId> stream = std::exchange(agent.stream, std::nullopt);
  if (stream && !agent.cut_off) Post(coordinator::StreamClosed{*stream});
}

void Cluster::End(Agent& agent) {
  agent.dead = true;
  HangUp(agent);
  if (&agent != host_) return;
  queue_.emplace_back([this] {
    coordinator_.reset();
    for (const Agent& other : agents_) {
      if (other.stream) CarryOut(coordinator::CloseStream{*other.stream});
    }
  });
}

void Cluster::WorkerEnded(Agent& agent, const WorkerExited& exited) {
  CHECK(agent.running.erase(exited.local_rank) == 1);
  Post(agent, exited);
  if (agent.running.empty()) Post(agent, agent.gone);
}

void Cluster::Drain() {
  for (int steps = 0; !queue_.empty(); ++steps) {
    CHECK(steps < 100'000) << "the cores keep answering each other";
    const std::function<void()> step = std::move(queue_.front());
    queue_.pop_front();
    step();
  }
}

}  // namespace ptlaunch
