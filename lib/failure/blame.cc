#include "lib/failure/blame.h"

#include <algorithm>
#include <csignal>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "lib/failure/cause.h"

namespace ptlaunch {
namespace {

using v1::Cause;

// A victim exits with an error or aborts. Any other end makes a rank vanish without warning.
bool Vanished(const Cause& cause) {
  return cause.kind() == Cause::NODE_LOST || cause.kind() == Cause::WORKER_NOT_STARTED ||
         (cause.kind() == Cause::WORKER_SIGNALLED && cause.signal() != SIGABRT);
}

// Whether the worker's last output says that a peer had gone. A rank that raises an error can take
// longer to exit than the peers that it takes with it.
bool LooksLikeVictim(const Cause& cause) {
  // Downloads say "reset by peer" too, so the library must be named on the same line.
  const auto is_sign = [](std::string_view line) {
    return (line.contains("gloo") && line.contains(" by peer")) ||
           line.contains("remote process exited");
  };
  const std::vector<std::string_view> lines = absl::StrSplit(cause.evidence().stderr_tail(), '\n');
  return !Vanished(cause) && !cause.no_restart() && std::ranges::any_of(lines, is_sign);
}

// For these causes ptlaunch itself chose to stop the workers, so how they then end explains
// nothing.
bool IsFinal(const Cause& cause) {
  return IsFree(cause) || cause.kind() == Cause::STOP_REQUESTED || cause.kind() == Cause::HANG;
}

}  // namespace

Blame::Change Blame::Report(const Cause& cause, std::optional<AgentId> reporter) {
  const bool first = !cause_;
  if (!first) {
    // An agent repeats its failure with the evidence, and may by then blame another of its ranks.
    const bool adds_evidence =
        cause.has_rank() && cause_->has_rank() &&
        ((reporter && reporter == reporter_) || cause.rank() == cause_->rank());
    const bool explains_better = !IsFinal(*cause_) && Vanished(cause) && !Vanished(*cause_);
    if (!adds_evidence && !explains_better) return Change::kNone;
  }
  SetCause(cause);
  reporter_ = reporter;
  return first ? Change::kFirstCause : Change::kOtherCause;
}

void Blame::SetCause(const Cause& cause) {
  cause_ = brief_ = cause;
  brief_.clear_evidence();
}

Blame::Change Blame::ReportIfFirst(const Cause& cause, std::optional<AgentId> reporter) {
  return cause_ ? Change::kNone : Report(cause, reporter);
}

// A node that was still alive after the failure did not cause the failure by vanishing.
Blame::Change Blame::ReportLoss(const Cause& cause, AgentId node, bool had_ended) {
  if (cause_ && (had_ended || alive_after_failure_.contains(node))) return Change::kNone;
  return Report(cause, node);
}

// A missing member can explain a worker's failure, but not a stop that had another reason.
Blame::Change Blame::ReportAbsence(const Cause& cause) {
  return !cause_ || cause_->has_rank() ? Report(cause) : Change::kNone;
}

void Blame::NoteAlive(AgentId node) {
  if (cause_) alive_after_failure_.insert(node);
}

void Blame::NoteEvidence(const Cause& failure) {
  if (!independent_ && failure.has_rank() && !LooksLikeVictim(failure)) independent_ = failure;
}

// A scheduler's signal may end a node's workers, and so their peers, before the node's agent has
// it.
void Blame::NoteLeaving(const Cause& reason) {
  if (!signalled_node_ && reason.kind() == Cause::NODE_SIGNALLED) signalled_node_ = reason;
}

const Cause& Blame::Conclude() {
  const std::optional<Cause>& better = independent_ ? independent_ : signalled_node_;
  if (better && LooksLikeVictim(*cause_)) SetCause(*better);
  return *cause_;
}

}  // namespace ptlaunch
