#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_CONFIG_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_CONFIG_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "lib/job/ids.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

// What a successor's own node knows of the job as it takes over.
struct Inheritance {
  // 0 if the node reclaims the job at the user's endpoint.
  int64_t term = 0;
  // As the coordinator before had last stated it.
  v1::Succession succession;
  // The nodes ahead in the succession, the old hosting node included, that are known to be gone.
  int proven_gone = 0;
  // The newest generation that the node knows of.
  v1::Ticket newest;
  std::vector<v1::Generation> history;
};

// What a coordinator knows about a job from the start.
struct Config {
  uint64_t coordinator_id = 0;
  // For an embedded coordinator, the agent in whose process it runs. That agent is a member of
  // every generation. Unset in a daemon.
  std::optional<AgentId> host;
  v1::Settings settings;
  Timeouts timeouts;
  // Added to the monotonic time, this gives the time since the Unix epoch.
  absl::Duration epoch;
  // 0 turns each of these off.
  int evict_after = 0;
  int crash_loop = 0;
  // For a job that no replacement can join: the number of nodes that were started. Otherwise 0.
  int total_nodes = 0;
  // Set if this coordinator is a successor.
  std::optional<Inheritance> inheritance;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_CONFIG_H_
