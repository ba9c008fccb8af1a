// Decides how long an agent that has lost its coordinator keeps its workers. The agent waits for
// the coordinator to come back or to be replaced. It gives up early if the job would need a
// restart, and cannot have one.
#ifndef PTLAUNCH_AGENT_CORE_OUTAGE_H_
#define PTLAUNCH_AGENT_CORE_OUTAGE_H_

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "agent/core/config.h"
#include "agent/core/coordinator_link.h"
#include "agent/core/local_generation.h"

namespace ptlaunch::agent {

struct Outage {
  const Config& config;
  const CoordinatorLink& link;
  // Where the coordinator was.
  const std::string& place;
  // Null unless the node is a member of a generation.
  const LocalGeneration* generation = nullptr;
  int restarts_used = 0;
  bool may_fail_over = false;
  bool successor_needs_proof = false;

  // Set if the agent must give up now.
  std::optional<v1::Cause> CauseToLeave(absl::Duration now) const;
  // What to tell the user meanwhile.
  std::string Notice() const;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_OUTAGE_H_
