#include "agent/core/departure.h"

#include "lib/job/guards.h"

namespace ptlaunch::agent {

bool Departure::Leave(const v1::Cause& cause) {
  if (outcome_) return false;
  *outcome_.emplace().mutable_cause() = cause;
  return true;
}

void Departure::TakeVerdict(absl::Duration now, const v1::Verdict& verdict,
                            const CoordinatorLink& link) {
  outcome_ = verdict;
  verdict_came_ = now;
  if (link.in_process() && !hurried_) exit_by_ = absl::InfiniteDuration();
}

bool Departure::IsDue(absl::Duration now, const Config& config, const CoordinatorLink& link) const {
  if (!outcome_) return false;
  if (now >= exit_by_) return true;
  if (!verdict_came_) return !link.up();
  // An embedded coordinator ends with the hosting node. So that node waits for its release, which
  // comes when every other node has the verdict or is past its lease.
  if (link.in_process() && IsOn(Guard::kHostOutstaysTheOthers)) return false;
  if (link.up()) return now - *verdict_came_ >= kReleasePatience;
  // A daemon that has been restarted can learn the verdict only from the agents that have it.
  return !config.uses_daemon || now - *verdict_came_ >= config.timeouts.lease;
}

}  // namespace ptlaunch::agent
