#include "lib/failure/blame.h"

#include <algorithm>
#include <csignal>
#include <string_view>
#include <vector>

#include "lib/failure/cause.h"
#include "lib/failure/rank_ranges.h"
#include "lib/failure/symptoms.h"

namespace ptlaunch {
namespace {

using v1::Cause;

// A victim exits with an error or aborts. Any other end makes a rank vanish without warning.
bool Vanished(const Cause& cause) {
  return cause.kind() == Cause::NODE_LOST || cause.kind() == Cause::LAUNCHER_FAILED ||
         cause.kind() == Cause::WORKER_NOT_STARTED ||
         (cause.kind() == Cause::WORKER_SIGNALLED && cause.signal() != SIGABRT);
}

// Whether the worker's error says that a peer was late or had gone. A rank that raises an error can
// take longer to exit than the peers that it takes with it. An agent of the first release states no
// symptom, but its evidence shows the symptom.
bool LooksLikeVictim(const Cause& cause) {
  return !Vanished(cause) && !cause.no_restart() &&
         (cause.symptom() != v1::NO_SYMPTOM ||
          SymptomOf(cause.evidence().stderr_tail()) != v1::NO_SYMPTOM);
}

// For these causes ptlaunch itself chose to stop the workers, so how they then end explains
// nothing.
bool IsFinal(const Cause& cause) {
  return IsFree(cause) || cause.kind() == Cause::STOP_REQUESTED || cause.kind() == Cause::HANG;
}

bool ExplainsBetter(const Cause& next, const Cause& known) {
  // A survey can find a node silent well before the node's lease ends.
  if (known.evidence().diagnosis().finding() == v1::Diagnosis::UNRESPONSIVE)
    return next.kind() == Cause::NODE_LOST && next.hostname() == known.hostname();
  // The rank that never arrived may have raised an error, and have been slow to exit.
  if (known.evidence().diagnosis().finding() == v1::Diagnosis::NEVER_ARRIVED)
    return known.has_rank() && next.has_rank() && next.rank() == known.rank() &&
           !LooksLikeVictim(next);
  if (IsFinal(known) || Vanished(known)) return false;
  return Vanished(next) ||
         (known.symptom() != v1::NO_SYMPTOM && next.has_rank() && !LooksLikeVictim(next));
}

std::string_view WhatHappened(const Cause& victim) {
  switch (victim.symptom()) {
    case v1::TIMED_OUT:
      return "a wait for peers timed out";
    case v1::PEER_LOST:
      return "a connection between ranks broke";
    default:
      return "a collective failed";
  }
}

}  // namespace

bool Blame::has_only_victims() const {
  return cause_ && cause_->symptom() != v1::NO_SYMPTOM && LooksLikeVictim(*cause_);
}

Blame::Change Blame::Report(const Cause& cause, std::optional<AgentId> reporter) {
  const bool first = !cause_;
  if (!first) {
    // An agent repeats its failure with the evidence, and may by then blame another of its ranks.
    const bool adds_evidence =
        cause.has_rank() && cause_->has_rank() && !IsFinal(*cause_) &&
        ((reporter && reporter == reporter_) || cause.rank() == cause_->rank());
    if (!adds_evidence && !ExplainsBetter(cause, *cause_)) return Change::kNone;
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
  if (!diagnosis_ || !cause_->has_rank() || Vanished(*cause_) || cause_->no_restart())
    return *cause_;
  // A rank that failed after the survey, in words that are not known as a symptom, is still no
  // better an explanation than the survey's suspect.
  const std::vector<int> suspects = SuspectsOf(*diagnosis_);
  if (LooksLikeVictim(*cause_) ||
      (!suspects.empty() && !std::ranges::contains(suspects, cause_->rank()))) {
    Cause cause = *cause_;
    cause.mutable_evidence()->set_witness(cause.summary());
    NameCulprit(cause, WhatHappened(cause), *std::exchange(diagnosis_, std::nullopt));
    SetCause(cause);
  }
  return *cause_;
}

}  // namespace ptlaunch
