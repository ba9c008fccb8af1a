// Decides what a failed generation says about the hosts. Naming no host is better than naming a
// healthy one, so only a failure that is on one host alone earns a strike.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_RECKONING_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_RECKONING_H_

#include <optional>

#include "absl/time/time.h"
#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

// A bug on every rank looks like the fault of one host, because the first failure stops all other
// ranks before they reach the bug. Where that mistake would matter, this returns how long to leave
// the other ranks alone. Call it at the generation's first failure.
std::optional<absl::Duration> SecondLook(const JobState& job, absl::Duration age);

struct Reckoning {
  // The job fails alike again and again, and the user wants it to end.
  bool is_crash_loop = false;
  // The next generation should run the pairwise check.
  bool checks_pairs = false;
};

// Enters the failure into the ledger, and adds to `cause` what the job knows besides. Call it when
// all workers have ended.
Reckoning Reckon(JobState& job, absl::Duration now, v1::Cause& cause);

// A node that was lost in silence is back, so the fault was in the network, at either end.
void NoteReturnFromSilence(JobState& job);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_RECKONING_H_
