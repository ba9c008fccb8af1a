// Taking a job over from a coordinator that was lost. The new coordinator knows nothing, so the
// first node that reports a generation starts a recovery. Each member of that generation is a
// vacancy until it reports back. Its workers may still be running, so no generation can start
// while a vacancy is left.
//
// A recovery ends when the generation can go on with all its members, or else with the generation.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_RECOVERY_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_RECOVERY_H_

#include <optional>
#include <set>

#include "absl/time/time.h"
#include "launcher/coordinator/roster.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Recovery {
 public:
  // `host_was_lost` if the old coordinator was embedded, so that one member died with it.
  Recovery(absl::Duration now, v1::Ticket generation, bool host_was_lost, const Timeouts& timeouts);

  // Node ranks.
  const std::set<int>& vacancies() const { return vacancies_; }
  // Every member is back, so the generation goes on as if nothing had happened.
  bool complete() const { return vacancies_.empty() && !wrote_off_; }

  // Returns whether the node is a member that was still missing.
  bool Fill(const v1::AgentState& state);
  // Whether the only member that is missing is the one that died with the old coordinator.
  bool OnlyTheHostIsMissing() const;
  // If the members have had their time: the reason to give for the absence of the rest. `patient`
  // if their loss would end a job whose workers are healthy.
  std::optional<v1::Cause> Overdue(absl::Duration now, const Roster& roster, bool patient) const;
  // Stops waiting, and returns the number of members that are missing.
  int WriteOff();

 private:
  absl::Duration began_;
  v1::Ticket generation_;
  bool host_was_lost_;
  Timeouts timeouts_;
  std::set<int> vacancies_;
  bool wrote_off_ = false;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_RECOVERY_H_
