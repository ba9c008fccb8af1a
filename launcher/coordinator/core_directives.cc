#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/coordinator_core.h"
#include "lib/job/capabilities.h"
#include "lib/job/cause.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

namespace {

v1::Directive::Wait Wait(std::string_view subject, std::string_view detail,
                         bool unlimited = false) {
  v1::Directive::Wait wait;
  wait.set_subject(subject);
  wait.set_detail(detail);
  wait.set_unlimited(unlimited);
  return wait;
}

v1::Directive::Wait WaitForOlderWorkers(const Roster& roster) {
  return Wait("the workers of an earlier generation to end",
              absl::StrCat("they still run on ", Count(roster.lingering_count(), "node")));
}

}  // namespace

v1::Directive::Wait CoordinatorCore::WhatFormingWaitsFor() const {
  const v1::Settings& settings = config_.settings;
  if (backoff_until_) return Wait("the restart back-off", InSeconds(backoff_), /*unlimited=*/true);
  if (roster_.lingering_count() > 0) return WaitForOlderWorkers(roster_);
  if (const int missing = settings.min_nodes() - roster_.ready_count(); missing > 0) {
    return Wait(absl::StrCat(missing, " of ", Count(settings.min_nodes(), "node")),
                roster_.DescribeMissing());
  }
  if (roster_.version() == misfit_version_) return Wait("more nodes", misfit_);

  return Wait(absl::StrCat("up to ", Count(settings.max_nodes(), "node"), " until the last call"),
              roster_.DescribeMissing());
}

rpc::SplitDirective CoordinatorCore::DirectiveFor(const Node& node) const {
  rpc::SplitDirective split;
  v1::Directive& directive = split.own;
  directive.set_capabilities(kCapabilities);
  if (phase_ == Phase::kFinished) {
    if (!node.has_verdict) split.shared.push_back(verdict_news_->For(node.state.node()));
    return split;
  }
  split.shared = exchanges_.AnswersFor(node.id());
  const bool needs_ticket_for_answers = !split.shared.empty() && node.state.has_stop_cause() &&
                                        !Can(node.state.node(), v1::ANSWERS_WHILE_STOPPING);
  if (node.ticket && phase_ == Phase::kStopping && !needs_ticket_for_answers) {
    directive.mutable_stop()->set_generation(generation());
    *directive.mutable_stop()->mutable_cause() = cause_;
    directive.mutable_stop()->mutable_cause()->clear_evidence();
    if (node.state.generation() != generation())
      *directive.mutable_stop()->mutable_ticket() = *node.ticket;
  } else if (node.ticket && InGeneration()) {
    *directive.mutable_run() = *node.ticket;
  } else if (node.ticket && store_port_) {
    *directive.mutable_wait() = WaitForOlderWorkers(roster_);
  } else if (node.ticket && node.ticket->node_rank() == 0) {
    *directive.mutable_open_store() = open_store_;
  } else if (node.ticket) {
    *directive.mutable_wait() = Wait("node rank 0", "it is opening the store");
  } else if (node.state.busy()) {
    directive.mutable_stop()->set_generation(node.state.generation());
    *directive.mutable_stop()->mutable_cause() = MakeCause(
        v1::Cause::NODE_LOST, "this node was out of contact, and its generation has ended");
  } else if (phase_ != Phase::kForming) {
    *directive.mutable_wait() = Wait(
        "a place in the job",
        absl::StrCat("it runs on ", Count(member_count(), "node"), ", and this one is a spare"),
        /*unlimited=*/true);
  } else {
    *directive.mutable_wait() = WhatFormingWaitsFor();
  }
  const v1::Ticket* known = NewestTicket(node.state);
  if (directive.has_wait() && latest_ && !recovering_ &&
      (known == nullptr || known->generation() < latest_->generation()))
    *directive.mutable_wait()->mutable_running() = *latest_;
  if (ended_ && ended_generation_ == node.state.generation())
    split.shared.push_back(ended_->For(node.state.node()));
  if (survey_ && node.ticket) directive.set_survey(survey_->id);
  directive.set_drain(node.draining);
  return split;
}

void CoordinatorCore::Tell(Node& node) {
  if (node.stream == 0) return;
  rpc::SplitDirective directive = DirectiveFor(node);
  directive.own.set_probe(!node.challengers.empty() && !node.state.has_leaving());
  effects_.emplace_back(Send{node.stream, std::move(directive)});
}

void CoordinatorCore::TellAll() {
  for (auto& [id, node] : roster_.nodes()) Tell(node);
}

}  // namespace ptlaunch::coordinator
