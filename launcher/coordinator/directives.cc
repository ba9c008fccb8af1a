#include "launcher/coordinator/directives.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/job/capabilities.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

v1::Directive WaitForOlderWorkers(const Roster& roster) {
  return WaitFor("the workers of an earlier generation to end",
                 absl::StrCat("they still run on ", Count(roster.lingering_count(), "node")));
}

v1::Directive OrderForMember(const JobState& job, const Node& node, bool has_answers) {
  const Generation& generation = *job.generation;
  const v1::Ticket& ticket = generation.member(node.id()).ticket;
  v1::Directive directive;
  if (generation.stage() == Generation::Stage::kOpeningStore) {
    if (generation.store_is_open()) return WaitForOlderWorkers(job.roster);
    if (ticket.node_rank() != 0) return WaitFor("node rank 0", "it is opening the store");
    *directive.mutable_open_store() = generation.open_store();
    return directive;
  }
  // An agent of the first release takes answers only together with its ticket. Once such an agent
  // is stopping its workers, a repeated ticket changes nothing else.
  const bool answers_need_ticket = has_answers && node.state.has_stop_cause() &&
                                   !Can(node.state.node(), v1::ANSWERS_WHILE_STOPPING);
  if (generation.stage() == Generation::Stage::kRunning || answers_need_ticket) {
    *directive.mutable_run() = ticket;
    return directive;
  }
  v1::Directive::Stop& stop = *directive.mutable_stop();
  stop.set_generation(generation.number());
  stop.set_hold(generation.holds());
  *stop.mutable_cause() = generation.blame().brief();
  if (node.state.generation() != generation.number()) *stop.mutable_ticket() = ticket;
  return directive;
}

v1::Directive OrderForOther(const JobState& job, const Node& node) {
  if (node.state.busy()) {
    // The summary names the host, because a later coordinator may show it to every node.
    v1::Directive directive;
    directive.mutable_stop()->set_generation(node.state.generation());
    directive.mutable_stop()->set_left_behind(true);
    *directive.mutable_stop()->mutable_cause() = MakeCause(
        v1::Cause::NODE_LOST, absl::StrCat("the node on ", node.state.node().hostname(),
                                           " was out of contact, and its generation has ended"));
    return directive;
  }
  if (job.successors.said_goodbye()) return WaitFor("the coordinator", "it moves to another node");
  if (!job.generation) return WhatFormingWaitsFor(job);
  if (job.recovery && job.workers_stopping()) {
    return WaitFor(absl::StrCat("generation ", job.generation->number(), " to end"),
                   "its nodes must first stop their workers, or be lost", /*unlimited=*/true);
  }
  return WaitFor("a place in the job",
                 absl::StrCat("it runs on ", Count(job.generation->size(), "node"),
                              ", and this one is a spare"),
                 /*unlimited=*/true);
}

// Waiting nodes are told of the latest generation. Otherwise, after the loss of the coordinator,
// they could reconnect first and start a second copy of the job. They are not told during a
// recovery, because a node that seems to be a spare may be a member whose ticket was never sent.
bool ShouldLearnOfGeneration(const JobState& job, const Node& node) {
  const v1::Ticket* known = NewestTicket(node.state);
  const std::optional<v1::Ticket>& latest = job.run.last_started();
  return latest && job.phase() != Phase::kRecovering &&
         (known == nullptr || known->generation() < latest->generation());
}

v1::Directive::Duty DutyOf(const JobState& job, const Node& node) {
  if (!node.state.node().takes_duty()) return v1::Directive::NO_DUTY;
  const std::optional<AgentId> herald = job.herald();
  if (node.id() == herald) return v1::Directive::HERALD;
  if (job.outcome || herald != job.config.host) return v1::Directive::NO_DUTY;
  for (const auto& [arrival, id] : job.roster.volunteers()) {
    if (id != herald) return id == node.id() ? v1::Directive::DEPUTY : v1::Directive::NO_DUTY;
  }
  return v1::Directive::NO_DUTY;
}

}  // namespace

rpc::SplitDirective DirectiveFor(const JobState& job, const Node& node) {
  rpc::SplitDirective split;
  v1::Directive& directive = split.own;
  if (job.outcome) {
    if (!node.has_verdict) split.shared = {job.outcome->verdict.For(node.state.node())};
  } else {
    if (job.generation) split.shared = job.generation->exchanges().AnswersFor(node.id());
    directive = node.member_rank ? OrderForMember(job, node, !split.shared.empty())
                                 : OrderForOther(job, node);
    if (directive.has_wait() && ShouldLearnOfGeneration(job, node))
      *directive.mutable_wait()->mutable_running() = *job.run.last_started();
    if (rpc::SharedPart news = job.run.RestartNewsFor(node.state))
      split.shared.push_back(std::move(news));
    if (job.survey && node.member_rank) directive.set_survey(job.survey->id());
    if (node.member_rank) directive.set_notice(job.generation->watch().notice());
    if (node.state.sent_us() != 0 && node.state.ping()) {
      directive.mutable_clock()->set_sent_us(node.state.sent_us());
      directive.mutable_clock()->set_received_us(absl::ToInt64Microseconds(node.heard_monotonic));
    }
    directive.set_drain(node.draining);
    if (const v1::Health& health = node.state.health();
        node.draining && health.grade() >= v1::Health::FAULTY)
      *directive.mutable_dismissal() = NodeEvicted(node.state.node().hostname(), health.finding());
    if (auto succession = job.successors.For(node))
      *directive.mutable_succession() = *std::move(succession);
  }
  if (rpc::SharedPart ledger = job.ledger.NewsFor(node.state))
    split.shared.push_back(std::move(ledger));
  directive.set_ledger_version(job.ledger.content().version());
  directive.set_duty(DutyOf(job, node));
  directive.set_in_doubt(job.outcome ? job.outcome->in_doubt : job.successors.in_doubt());
  directive.set_probe(!node.challengers.empty() && !node.state.has_leaving());
  directive.set_capabilities(kCapabilities);
  AddCheckpointPlan(job, node, directive);
  return split;
}

void AddCheckpointPlan(const JobState& job, const Node& node, v1::Directive& directive) {
  if (job.checkpoints.are_used() && Can(node.state.node(), v1::CHECKPOINTS))
    *directive.mutable_checkpoints() = job.checkpoints.PlanFor(node, job.roster);
}

v1::Directive WhatFormingWaitsFor(const JobState& job) {
  if (job.restarts.backing_off())
    return WaitFor("the restart back-off", InSeconds(job.restarts.backoff()), /*unlimited=*/true);
  if (job.successors.is_outnumbered() &&
      job.roster.ready_count() >= job.config.settings.min_nodes())
    return WaitFor("the nodes that fell silent",
                   "they may be running the job under another coordinator");
  if (job.roster.lingering_count() > 0) return WaitForOlderWorkers(job.roster);
  return job.formation.WhatItWaitsFor(job.roster);
}

v1::Directive WaitForEndOf(const JobState& job) {
  const std::string held = job.embedded() ? "the endpoint's port" : "the job id";
  return WaitFor(held, absl::StrCat(held,
                                    " is held by an earlier job that is shutting down; this "
                                    "job starts when it is free"));
}

v1::Directive WaitForRankOf(const Node& holder) {
  return WaitFor(absl::StrCat("node rank ", holder.state.node().node_rank(), " to become free"),
                 absl::StrCat(holder.state.node().hostname(), " holds it, and may be gone"));
}

}  // namespace ptlaunch::coordinator
