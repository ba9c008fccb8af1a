// Decides when a node checks its own health, and what the results amount to.
#ifndef PTLAUNCH_AGENT_CORE_CHECKUP_H_
#define PTLAUNCH_AGENT_CORE_CHECKUP_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/core/config.h"
#include "agent/core/events.h"

namespace ptlaunch::agent {

class Checkup {
 public:
  explicit Checkup(const Config& config)
      : has_command_(!config.care.health_check.empty()), watches_devices_(config.watches_devices) {}

  v1::Health health() const;
  // The generation's end must not be reported yet, because a result that matters is outstanding.
  bool is_pending() const { return awaits_command_ || awaits_devices_until_; }

  // A worker of this node has failed, or the coordinator has stopped the workers for a failure.
  std::vector<CheckHealth> OnFailure(bool is_own);
  // No worker of the generation is left. `is_last` if the job cannot restart, so that a finding
  // which came late would be missing from the job's last message.
  std::vector<CheckHealth> OnWorkersGone(absl::Duration now, bool is_last);
  // The node starts workers or leaves.
  std::vector<CheckHealth> Interrupt();
  // `is_spare` if the job runs without this node.
  std::vector<CheckHealth> OnTick(absl::Duration now, bool is_spare);
  void Take(const DevicesChecked& checked);
  void Take(absl::Duration now, const CommandChecked& checked);

 private:
  bool has_command_;
  bool watches_devices_;
  v1::Health devices_;
  std::string command_finding_;
  // These two are about the present generation.
  bool has_failed_ = false;
  bool has_own_failure_ = false;
  bool command_runs_ = false;
  bool awaits_command_ = false;
  std::optional<absl::Duration> awaits_devices_until_;
  absl::Duration last_command_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_CHECKUP_H_
