#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_CONFIG_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_CONFIG_H_

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "lib/job/ids.h"
#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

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
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_CONFIG_H_
