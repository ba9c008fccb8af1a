// The job's budget of restarts, which restarts count towards it, and the back-off before each.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_RESTART_POLICY_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_RESTART_POLICY_H_

#include <algorithm>
#include <optional>

#include "absl/time/time.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class RestartPolicy {
 public:
  RestartPolicy(int max_restarts, absl::Duration first_backoff)
      : max_restarts_(max_restarts), first_backoff_(first_backoff) {}

  int used() const { return used_; }
  bool has_budget() const { return used_ < max_restarts_; }
  // Takes the count that an earlier coordinator gave to the generation that is being recovered.
  void Inherit(int used) { used_ = used; }
  // A node has seen this count, so no later generation may have a lower one.
  void RaiseTo(int used) { used_ = std::max(used_, used); }

  // Whether a restart for this cause counts towards the budget. `can_go_on` if the job still has
  // its coordinator and enough nodes once the nodes that are leaving have left.
  static bool Counts(const v1::Cause& cause, bool can_go_on);
  // Uses one restart, after a generation that `lasted` so long, and starts the back-off.
  void Charge(absl::Duration now, absl::Duration lasted);

  bool backing_off() const { return backoff_until_.has_value(); }
  absl::Duration backoff() const { return backoff_; }
  // Returns true once for each back-off, when its time has passed.
  bool EndBackoffIfDue(absl::Duration now);
  void CancelBackoff() { backoff_until_.reset(); }

 private:
  int max_restarts_;
  absl::Duration first_backoff_;
  int used_ = 0;
  absl::Duration backoff_;
  std::optional<absl::Duration> backoff_until_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_RESTART_POLICY_H_
