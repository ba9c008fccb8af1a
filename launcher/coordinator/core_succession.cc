#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/coordinator_core.h"
#include "lib/job/cause.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

using v1::Cause;

bool CoordinatorCore::RanHere(const v1::AgentState& state) const {
  const auto is_ours = [this](const v1::Ticket& ticket) {
    return ticket.generation() != 0 &&
           (adopted_ || ticket.coordinator_id() == config_.coordinator_id);
  };
  return is_ours(state.ticket()) || is_ours(state.spare_of());
}

// An embedded coordinator's predecessor took a node's workers with it, so its generation is over.
// This takes over the restart count, if any budget is left.
bool CoordinatorCore::CarryOnFrom(const v1::AgentState& state) {
  const v1::Ticket& ticket = state.ticket();
  if (ticket.restarts_used() >= config_.settings.max_restarts()) return false;
  if (has_formed_ || ticket.restarts_used() < restarts_used_) return true;
  restarts_used_ = ticket.restarts_used() + 1;
  worker_store_ |= ticket.worker_store();
  ended_ = StartOf(ticket);
  ended_->set_ended_ms(UnixMillis());
  *ended_->mutable_cause() =
      MakeCause(Cause::NODE_LOST, "the node that hosted the coordinator was lost");
  ended_->set_restarts_used(restarts_used_);
  ended_->set_charged(true);
  history_.Record(*ended_);
  return true;
}

// A standalone coordinator's predecessor took nothing with it. The newest generation that any node
// knows of goes on, with a vacancy for each member that is still to report back.
void CoordinatorCore::Adopt(Node& node) {
  const v1::AgentState& state = node.state;
  if (phase_ == Phase::kFinished) return;
  const v1::Ticket& newest = state.spare_of().generation() > state.ticket().generation()
                                 ? state.spare_of()
                                 : state.ticket();
  if (has_formed_) return;
  adopted_ |= newest.generation() != 0;
  if (newest.generation() > generation()) {
    Disband();
    Enter(newest);
    phase_ = Phase::kRunning;
    has_run_ = true;
    restarts_used_ = newest.restarts_used();
    worker_store_ |= newest.worker_store();
    history_.Record(StartOf(newest));
    for (int rank = 0; rank < member_count(); ++rank) vacancies_.insert(vacancies_.end(), rank);
    effects_.emplace_back(
        Say{absl::StrCat("adopting generation ", generation()), /*log_only=*/true});
  }
  if (state.has_verdict() && newest.generation() == generation()) {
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
}

}  // namespace ptlaunch::coordinator
