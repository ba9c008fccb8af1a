#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/coordinator_core.h"
#include "lib/job/cause.h"
#include "lib/job/diagnosis.h"
#include "lib/job/rank_ranges.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

namespace {

using v1::AgentState;
using v1::Cause;

constexpr absl::Duration kSurveyPatience = absl::Seconds(5);

Reply Done(StreamId call, const std::string& text) {
  Reply reply{call};
  reply.reply.set_text(text);
  return reply;
}

}  // namespace

void CoordinatorCore::On(const Command& command) {
  if (phase_ == Phase::kFinished) {
    effects_.emplace_back(ErrorReply(command.call, "the job has finished"));
  } else if (command.request.action() == v1::ControlRequest::DRAIN) {
    Drain(command.call, command.request.node());
  } else if (command.request.action() == v1::ControlRequest::STOP) {
    stop_requested_ = true;
    if (phase_ == Phase::kRunning) Fail(StopRequested(), 0);
    if (!InGeneration()) Finish(StopRequested());
    effects_.emplace_back(Done(command.call, "the job is stopping"));
  } else if (command.request.action() != v1::ControlRequest::STACKS) {
    effects_.emplace_back(ErrorReply(command.call, "this coordinator does not know that action"));
  } else if (InGeneration()) {
    if (!survey_) StartSurvey();
    survey_->calls.push_back(command.call);
  } else {
    effects_.emplace_back(
        ErrorReply(command.call, "no workers are running; ptlaunch status says why"));
  }
}

void CoordinatorCore::Drain(StreamId call, const std::string& name) {
  std::vector<Node*> named;
  for (auto& [id, node] : roster_.nodes()) {
    if (node.state.node().hostname() == name ||
        (node.ticket && absl::StrCat(node.ticket->node_rank()) == name))
      named.push_back(&node);
  }
  if (named.empty()) {
    effects_.emplace_back(ErrorReply(
        call, absl::StrCat("no node of the job has the hostname or node rank '", name, "'")));
    return;
  }
  if (std::ranges::contains(named, config_.host, &Node::id)) {
    effects_.emplace_back(ErrorReply(
        call, absl::StrCat(
                  "node ", name,
                  " hosts the coordinator; under ptlaunch coordinator, any node can be drained")));
    return;
  }
  for (Node* node : named) {
    node->draining = true;
    roster_.Refresh(*node);
    Tell(*node);
  }
  const auto staying = std::ranges::count(roster_.nodes(), false,
                                          [](const auto& entry) { return entry.second.draining; });
  effects_.emplace_back(Done(call, absl::StrCat("draining ", named.front()->Name(),
                                                staying < config_.settings.min_nodes()
                                                    ? "; the job will wait for a replacement"
                                                    : "")));
}

bool CoordinatorCore::LooksHung() const {
  const auto& counts = activity_counts_;
  if (phase_ != Phase::kRunning || counts[AgentState::BEATING] > 0) return false;
  return counts[AgentState::BEATS_STOPPED] > 0 ||
         (counts[AgentState::ACTIVE] == 0 && counts[AgentState::QUIET] > 0);
}

void CoordinatorCore::StartSurvey() {
  survey_ = Survey{config_.coordinator_id + ++surveys_, clock_.now() + kSurveyPatience};
  TellAll();
}

void CoordinatorCore::FinishSurvey() {
  // Members that have finished may have left.
  const auto awaited = [this] {
    std::vector<int> ranks(vacancies_.begin(), vacancies_.end());
    for (const auto& [id, node] : roster_.nodes()) {
      if (node.ticket && !survey_->answered.contains(id)) ranks.push_back(node.ticket->node_rank());
    }
    std::ranges::sort(ranks);
    return ranks;
  };
  if (InGeneration() && std::ssize(survey_->answered) < member_count() &&
      clock_.now() < survey_->deadline)
    return;
  const std::vector<int> silent = awaited();
  Survey survey = *std::exchange(survey_, std::nullopt);
  v1::Diagnosis diagnosis = Diagnose(survey.stacks.Take());
  if (!silent.empty())
    diagnosis.set_conclusion(absl::StrCat("no answer from ", ListNumbers("node rank", silent),
                                          "; among the rest, ", diagnosis.conclusion()));
  for (const StreamId call : survey.calls) {
    Reply reply{call};
    *reply.reply.mutable_diagnosis() = diagnosis;
    effects_.emplace_back(std::move(reply));
  }
  // The answers were fresh states. A node that gave none may be making progress, or its lease will
  // end.
  if (!silent.empty() || !LooksHung()) return;
  Cause cause = MakeCause(
      Cause::HANG,
      absl::StrCat("no ", activity_counts_[AgentState::BEATS_STOPPED] > 0 ? "heartbeat" : "output",
                   " for ", InSeconds(absl::Milliseconds(config_.settings.hang_timeout_ms())), "; ",
                   diagnosis.conclusion()));
  if (!diagnosis.suspects().empty()) cause.set_hostname(diagnosis.stacks(0).hostname());
  ToRanges(diagnosis);
  *cause.mutable_evidence()->mutable_diagnosis() = std::move(diagnosis);
  Fail(cause, 0);
}

v1::JobStatus CoordinatorCore::Status() const {
  constexpr auto kPhases =
      std::to_array<std::string_view>({"forming", "starting", "running", "stopping", "failed"});
  v1::JobStatus status;
  *status.mutable_settings() = config_.settings;
  status.set_phase(phase_ == Phase::kFinished && !verdict_.has_cause()
                       ? "succeeded"
                       : kPhases[std::to_underlying(phase_)]);
  status.set_generation(generation());
  status.set_restarts_used(restarts_used_);
  if (phase_ == Phase::kForming) {
    const v1::Directive::Wait wait = WhatFormingWaitsFor();
    status.set_waiting_for(absl::StrCat(wait.subject(), ": ", wait.detail()));
  } else if (phase_ == Phase::kStopping) {
    status.set_waiting_for(absl::StrCat("the workers of ",
                                        Count(member_count() - swept_count_, "node"),
                                        " to end: ", cause_.summary()));
  } else if (!vacancies_.empty()) {
    status.set_waiting_for(absl::StrCat(Count(std::ssize(vacancies_), "node"), " to report back"));
  }
  if (InGeneration()) {
    status.set_world_size(shared_.world_size());
    status.set_mics_intra_size(shared_.mics_intra_size());
  }
  for (const v1::Generation& entry : history_.entries()) {
    v1::Generation& copy = *status.add_history() = entry;
    if (copy.has_cause()) copy.mutable_cause()->clear_evidence();
  }

  const auto state_of = [&](const Node& node) -> std::string_view {
    if (node.stream == 0 || overdue_.contains(node.id())) return "unreachable";
    if (node.draining || node.state.has_leaving()) return "leaving";
    if (!node.ticket) return phase_ == Phase::kForming ? "waiting" : "spare";
    if (node.swept) return "done";
    return status.phase();
  };
  for (const auto& [id, node] : roster_.nodes()) {
    v1::NodeStatus& row = *status.add_nodes();
    row.set_hostname(node.state.node().hostname());
    row.set_state(state_of(node));
    row.set_nproc(node.state.node().nproc());
    row.set_silent_ms(absl::ToInt64Milliseconds(clock_.now() - node.heard));
    if (!node.ticket) continue;
    row.set_node_rank(node.ticket->node_rank());
    row.set_base_rank(node.ticket->base_rank());
  }
  std::sort(status.mutable_nodes()->pointer_begin(), status.mutable_nodes()->pointer_end(),
            [](const v1::NodeStatus* a, const v1::NodeStatus* b) {
              if (a->has_node_rank() != b->has_node_rank()) return a->has_node_rank();
              return a->has_node_rank() ? a->node_rank() < b->node_rank()
                                        : NaturalLess(a->hostname(), b->hostname());
            });
  return status;
}

}  // namespace ptlaunch::coordinator
