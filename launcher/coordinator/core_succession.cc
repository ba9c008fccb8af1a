#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/coordinator_core.h"
#include "lib/job/cause.h"
#include "lib/job/guards.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

using v1::Cause;

std::optional<RunOrder> CoordinatorCore::OrderOf(const v1::AgentState& state) const {
  const v1::Ticket* known = NewestTicket(state);
  if (known == nullptr || !latest_) return std::nullopt;
  // No run can be later than one that began here, whatever another machine's clock said.
  if (!inherited_)
    return known->run_id() == latest_->run_id() ? RunOrder::kSame : RunOrder::kEarlier;
  return CompareRuns(*known, *latest_);
}

// The newest generation that any node knows of is taken over, with a vacancy for each member that
// is still to report back.
void CoordinatorCore::Adopt(Node& node) {
  const v1::AgentState& state = node.state;
  const v1::Ticket* newest = NewestTicket(state);
  if (newest == nullptr || phase_ == Phase::kFinished) return;
  if (!HasFormed() &&
      (!latest_ || OrderOf(state) == RunOrder::kLater || newest->generation() > generation()))
    BeginRecovery(*newest);
  restarts_used_ = std::max(restarts_used_, newest->restarts_used());
  if (HasFormed()) {
    if (phase_ == Phase::kOpeningStore &&
        (newest->generation() >= generation() || restarts_used_ > shared_.restarts_used()))
      Disband();
    return;
  }
  if (standalone() && state.has_verdict() && newest->generation() == generation()) {
    if (InGeneration())
      RecordEnd(state.verdict().has_cause() ? &state.verdict().cause() : nullptr, false);
    return Finish(state.verdict().has_cause() ? std::optional(state.verdict().cause())
                                              : std::nullopt);
  }
  const v1::Ticket& ticket = state.ticket();
  if (ticket.coordinator_id() == shared_.coordinator_id() && ticket.generation() == generation() &&
      state.generation() == generation() && vacancies_.erase(ticket.node_rank()) == 1) {
    node.ticket = ticket;
    node.veteran = true;
  }
  if (standalone()) {
    recovering_ &= !vacancies_.empty() || gave_up_;
  } else if (vacancies_.size() == 1 || !IsOn(Guard::kWaitForFormerMembers)) {
    swept_count_ += static_cast<int>(std::exchange(vacancies_, {}).size());
  }
}

void CoordinatorCore::BeginRecovery(const v1::Ticket& newest) {
  Disband();
  std::vector<Node*> earlier;
  for (auto& [id, node] : roster_.nodes()) {
    const v1::Ticket* known = NewestTicket(node.state);
    if (known != nullptr && CompareRuns(*known, newest) == RunOrder::kEarlier)
      earlier.push_back(&node);
  }
  for (Node* node : earlier) Remove(*node);
  Enter(newest);
  phase_ = Phase::kRunning;
  latest_ = newest;
  inherited_ = recovering_ = true;
  gave_up_ = false;
  restarts_used_ = newest.restarts_used();
  worker_store_ |= newest.worker_store();
  history_.Record(StartOf(newest));
  for (int rank = 0; rank < member_count(); ++rank) vacancies_.insert(vacancies_.end(), rank);
  effects_.emplace_back(Say{absl::StrCat("adopting generation ", generation()), /*log_only=*/true});
  if (!standalone())
    Fail(MakeCause(Cause::NODE_LOST, "the node that hosted the coordinator was lost"), 0);
}

void CoordinatorCore::DismissNodesOfNoRun() {
  std::vector<Node*> fresh;
  for (auto& [id, node] : roster_.nodes()) {
    if (NewestTicket(node.state) == nullptr) fresh.push_back(&node);
  }
  for (Node* node : fresh) Remove(*node);
}

std::vector<Effect> CoordinatorCore::Supersede(absl::Duration now) {
  clock_.Advance(now);
  if (phase_ != Phase::kFinished) {
    const Cause cause = JobEndedMeanwhile();
    if (InGeneration()) RecordEnd(&cause, false);
    recovering_ = true;
    stop_requested_ = false;
    Finish(cause);
  }
  Advance();
  return std::exchange(effects_, {});
}

bool CoordinatorCore::abandoned() const {
  return !overdue_.empty() && std::ranges::all_of(roster_.nodes(), [this](const auto& entry) {
    const auto& [id, node] = entry;
    return !node.ticket || (node.stream == 0 && overdue_.contains(id));
  });
}

bool CoordinatorCore::Vouches(AgentId agent) const {
  const auto entry = roster_.nodes().find(agent);
  if (entry == roster_.nodes().end() || phase_ == Phase::kFinished) return false;
  const Node& node = entry->second;
  return node.stream != 0 && !node.state.has_leaving() &&
         (node.ticket || !InGeneration() || recovering_);
}

std::vector<Effect> CoordinatorCore::CallRoll() {
  Node* freshest = nullptr;
  for (auto& [id, node] : roster_.nodes()) {
    if (Vouches(id) && (freshest == nullptr || node.heard > freshest->heard)) freshest = &node;
  }
  if (freshest != nullptr) {
    Tell(*freshest);
    std::get<Send>(effects_.back()).directive.own.set_probe(true);
  }
  return std::exchange(effects_, {});
}

void CoordinatorCore::GiveUpOnVacancies() {
  const absl::Duration waited = clock_.now() - started_;
  if (vacancies_.empty() || waited < config_.timeouts.lease) return;
  // Idle nodes that are not known to be spares may be members whose tickets were never sent.
  const bool never_started =
      std::ssize(vacancies_) <= std::ranges::count_if(roster_.nodes(), [this](const auto& entry) {
        return entry.second.ready && entry.second.state.spare_of().generation() != generation();
      });
  if (phase_ == Phase::kRunning && !never_started && !HasBudget() &&
      waited < config_.timeouts.last_lease)
    return;

  const std::string who =
      ListNumbers("node rank", std::vector(vacancies_.begin(), vacancies_.end()));
  if (phase_ == Phase::kRunning || cause_.has_rank()) {
    Fail(never_started
             ? MakeCause(Cause::COORDINATOR_REPLACED,
                         absl::StrCat("the coordinator was restarted before it had started ", who))
             : MakeCause(Cause::NODE_LOST,
                         absl::StrCat(who, " did not report back to the restarted coordinator")),
         0);
  }
  swept_count_ += static_cast<int>(std::exchange(vacancies_, {}).size());
  gave_up_ = true;
}

}  // namespace ptlaunch::coordinator
