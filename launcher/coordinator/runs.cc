#include "launcher/coordinator/runs.h"

#include "lib/job/guards.h"

namespace ptlaunch::coordinator {

const v1::Ticket* NewestTicket(const v1::AgentState& state) {
  if (state.spare_of().generation() > state.ticket().generation()) return &state.spare_of();
  return state.has_ticket() ? &state.ticket() : nullptr;
}

RunOrder CompareRuns(const v1::Ticket& theirs, const v1::Ticket& ours) {
  using enum RunOrder;
  if (!IsOn(Guard::kTellRunsApart)) return kSame;
  if (theirs.run_id() != 0 && ours.run_id() != 0) {
    if (theirs.run_id() == ours.run_id()) return kSame;
    return theirs.run_started_ms() > ours.run_started_ms() ? kLater : kEarlier;
  }
  // A coordinator of the first release gives no run id. Within one run, generation numbers rise
  // with time, so two tickets whose numbers do not rise with their times are from different runs.
  if (theirs.coordinator_id() == ours.coordinator_id()) return kSame;
  if (theirs.started_ms() > ours.started_ms())
    return theirs.generation() > ours.generation() ? kSame : kLater;
  return theirs.generation() < ours.generation() ? kSame : kEarlier;
}

}  // namespace ptlaunch::coordinator
