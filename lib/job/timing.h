// Time as the agent's and the coordinator's cores see it.
#ifndef PTLAUNCH_LIB_JOB_TIMING_H_
#define PTLAUNCH_LIB_JOB_TIMING_H_

#include <algorithm>
#include <optional>

#include "absl/time/time.h"

namespace ptlaunch {

// The event that lets a core act on its deadlines. Drivers send one every kTickInterval.
struct Tick {};
inline constexpr absl::Duration kTickInterval = absl::Milliseconds(200);

struct Timeouts {
  absl::Duration heartbeat = absl::Seconds(5);
  // Silence after which a peer counts as gone.
  absl::Duration lease = absl::Seconds(15);
  // The lease after a closed stream: long enough to dial again.
  absl::Duration redial = absl::Seconds(2);
  // The lease where losing the node would end a job whose workers are all still healthy.
  absl::Duration last_lease = absl::Seconds(120);
  // How long an agent keeps its workers without a coordinator.
  absl::Duration coordinator_away = absl::Seconds(300);
  absl::Duration join = absl::Seconds(600);
  // For a host's shell to start ptlaunch. A job of one node waits for this too.
  absl::Duration login = join;
  // How long a job with its minimum of nodes waits for more.
  absl::Duration last_call = absl::Seconds(30);
  // Between asking workers to stop and killing them.
  absl::Duration grace = absl::Seconds(30);
  // Before a restart. It doubles for each short generation in a row.
  absl::Duration backoff;
  // Without progress, after which the job counts as hung. Zero turns that off.
  absl::Duration hang;
  // No generation counts as hung before this age, unless its heartbeats stop.
  absl::Duration startup;

  // A job has stalled when it has made no progress for far longer than its own pace explains. That
  // is never less than the first time. Until the job has shown a pace, it is at least the second.
  absl::Duration shortest_stall = absl::Minutes(3);
  absl::Duration shortest_stall_at_start = absl::Minutes(30);
  // A stall counts as a hang. `hang` and `startup` then equal the two times above.
  bool stall_is_hang = false;
};

// The longest pause between a node's attempts to reach its coordinator.
inline constexpr absl::Duration kLongestDialPause = absl::Seconds(1);

// The same for a node that has lost an embedded coordinator. The next coordinator waits for such
// survivors, so they dial as often as the job's size allows: each attempt costs a name lookup.
inline absl::Duration LongestDialPauseOfSurvivors(int max_nodes) {
  return std::clamp(absl::Milliseconds(5) * max_nodes, absl::Milliseconds(100), kLongestDialPause);
}

// Counts only the time in which its owner was running. A process that was paused has not been
// listening, so the pause must not count as its peers' silence.
class AwakeClock {
 public:
  void Advance(absl::Duration monotonic_now) {
    awake_ += std::min(monotonic_now - last_.value_or(monotonic_now), kLongestStep);
    last_ = monotonic_now;
  }

  absl::Duration now() const { return awake_; }
  absl::Duration monotonic() const { return last_.value_or(absl::ZeroDuration()); }

 private:
  // A pause counts as one step of this length, which must be well below the shortest lease of 1 s.
  static constexpr absl::Duration kLongestStep = absl::Milliseconds(400);

  std::optional<absl::Duration> last_;
  absl::Duration awake_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_TIMING_H_
