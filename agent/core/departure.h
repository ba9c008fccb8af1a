// The end of an agent's life: what it exits with, and how long it stays for the sake of others once
// its workers are gone.
#ifndef PTLAUNCH_AGENT_CORE_DEPARTURE_H_
#define PTLAUNCH_AGENT_CORE_DEPARTURE_H_

#include <algorithm>
#include <optional>

#include "absl/time/time.h"
#include "agent/core/config.h"
#include "agent/core/coordinator_link.h"

namespace ptlaunch::agent {

// How long an agent that could exit waits for the coordinator to release it.
inline constexpr absl::Duration kReleasePatience = absl::Seconds(5);

class Departure {
 public:
  // Unset until the agent has a reason to exit. A verdict without a cause is a success.
  const std::optional<v1::Verdict>& outcome() const { return outcome_; }
  bool has_verdict() const { return verdict_came_.has_value(); }

  // The node leaves for a reason of its own. Returns false if it has an outcome already.
  bool Leave(const v1::Cause& cause);
  // The job's verdict replaces any reason of the node's own.
  void TakeVerdict(absl::Duration now, const v1::Verdict& verdict, const CoordinatorLink& link);
  void ExitBy(absl::Duration time) { exit_by_ = std::min(exit_by_, time); }
  // Someone outside wants this process gone, so not even a hosting node may outstay ExitBy().
  void Hurry() { hurried_ = true; }

  bool IsDue(absl::Duration now, const Config& config, const CoordinatorLink& link) const;

 private:
  std::optional<v1::Verdict> outcome_;
  std::optional<absl::Duration> verdict_came_;
  absl::Duration exit_by_ = absl::InfiniteDuration();
  bool hurried_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_DEPARTURE_H_
