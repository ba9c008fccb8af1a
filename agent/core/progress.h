#ifndef PTLAUNCH_AGENT_CORE_PROGRESS_H_
#define PTLAUNCH_AGENT_CORE_PROGRESS_H_

#include <optional>

#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Whether this node's workers are making progress in one generation. The coordinator judges the
// job.
class Progress {
 public:
  explicit Progress(absl::Duration now) : started_(now), last_output_(now) {}

  void Note(absl::Duration now, bool heartbeat) {
    if (heartbeat)
      last_heartbeat_ = now;
    else
      last_output_ = now;
  }

  v1::AgentState::Activity At(absl::Duration now, const Timeouts& timeouts) const {
    if (last_heartbeat_)
      return now - *last_heartbeat_ < timeouts.hang ? v1::AgentState::BEATING
                                                    : v1::AgentState::BEATS_STOPPED;
    return now - started_ < timeouts.startup || now - last_output_ < timeouts.hang
               ? v1::AgentState::ACTIVE
               : v1::AgentState::QUIET;
  }

 private:
  absl::Duration started_;
  absl::Duration last_output_;
  std::optional<absl::Duration> last_heartbeat_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_PROGRESS_H_
