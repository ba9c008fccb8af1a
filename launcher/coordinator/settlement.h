// Decides what follows from a generation whose workers have all ended: a restart, or the job's end.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_SETTLEMENT_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_SETTLEMENT_H_

#include <optional>

#include "absl/time/time.h"
#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

struct Settlement {
  // Of the generation. Unset on success.
  std::optional<v1::Cause> cause;
  // The generation has cost a restart.
  bool charged = false;
  bool ends_job = false;
  // Of the job, if it ends. Unset on success.
  std::optional<v1::Cause> verdict;
};

// Concludes the blame, updates the ledger, and charges the restart.
Settlement SettleGeneration(JobState& job, absl::Duration now);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_SETTLEMENT_H_
