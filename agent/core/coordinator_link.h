// What an agent knows about its stream to the coordinator, and when it last heard or sent a ping.
#ifndef PTLAUNCH_AGENT_CORE_COORDINATOR_LINK_H_
#define PTLAUNCH_AGENT_CORE_COORDINATOR_LINK_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "agent/core/events.h"

namespace ptlaunch::agent {

class CoordinatorLink {
 public:
  enum class Phase : uint8_t { kDown, kUnanswered, kUp };

  Phase phase() const { return phase_; }
  bool up() const { return phase_ == Phase::kUp; }
  bool in_process() const { return in_process_; }
  // Why the link last went down.
  const Disconnected& problem() const { return problem_; }

  void Opened(absl::Duration now, const Connected& connected) {
    phase_ = Phase::kUnanswered;
    in_process_ = connected.in_process;
    patience_ = connected.patience;
    last_heard_ = now;
  }
  void Heard(absl::Duration now) {
    phase_ = Phase::kUp;
    last_heard_ = now;
    outage_was_told_ = false;
    patience_.reset();
  }
  void Closed(absl::Duration now, Disconnected problem) {
    if (up()) down_since_ = now;
    phase_ = Phase::kDown;
    in_process_ = false;
    problem_ = std::move(problem);
  }
  void Pinged(absl::Duration now) { last_ping_ = now; }

  absl::Duration SincePing(absl::Duration now) const { return now - last_ping_; }
  absl::Duration SinceUp(absl::Duration now) const { return now - down_since_; }
  // A coordinator in this process pauses whenever the agent does, so its silence means nothing.
  bool IsSilentFor(absl::Duration now, absl::Duration lease) const {
    return phase_ != Phase::kDown && !in_process_ &&
           now - last_heard_ > std::min(lease, patience_.value_or(lease));
  }
  // Returns true only for the first call in each outage.
  bool ShouldTellOfOutage() { return !std::exchange(outage_was_told_, true); }

 private:
  Phase phase_ = Phase::kDown;
  bool in_process_ = false;
  Disconnected problem_{"no answer yet"};
  absl::Duration last_ping_;
  absl::Duration last_heard_;  // On this stream, or else when the stream opened.
  absl::Duration down_since_;
  std::optional<absl::Duration> patience_;
  bool outage_was_told_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_COORDINATOR_LINK_H_
