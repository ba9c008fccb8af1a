// Whether this node's workers are making progress in one generation. The coordinator judges the
// job. docs/hangs.md gives the rules.
#ifndef PTLAUNCH_AGENT_CORE_PROGRESS_H_
#define PTLAUNCH_AGENT_CORE_PROGRESS_H_

#include <cstdint>
#include <optional>

#include "lib/job/timing.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Signs of life. The first two show only that a worker is busy, and the others that it gets work
// done.
enum class Sign : uint8_t { kMotion, kOutput, kCollective, kStep, kHeartbeat };

// The workers have not been started yet, they wait for the reader of their output, or they wait
// while the agent moves a checkpoint.
enum class Holdup : uint8_t { kStart, kReader, kCheckpoint };

class Progress {
 public:
  // What a node learns about its job. It is kept from one generation to the next.
  struct LongestGaps {
    absl::Duration without_signs;
    absl::Duration without_work;
  };

  Progress(absl::Duration now, LongestGaps learnt)
      : gaps_(learnt), started_(now), last_sign_(now), last_progress_(now) {}

  // `steps` is how many steps or heartbeats the worker has made, if it says so.
  void Note(absl::Duration now, Sign sign, int64_t steps = 0);

  // The launcher itself is keeping the workers waiting, so their silence up to now shows nothing.
  void Excuse(absl::Duration now, Holdup holdup);

  v1::AgentState::Activity At(absl::Duration now, const Timeouts& timeouts) const;
  std::optional<v1::AgentState::Stall> StallAt(absl::Duration now, const Timeouts& timeouts) const;
  absl::Duration last_excuse() const { return last_excuse_; }
  bool shows_work() const { return last_work_.has_value(); }
  const LongestGaps& gaps() const { return gaps_; }

 private:
  LongestGaps gaps_;
  absl::Duration started_;
  absl::Duration last_sign_;
  // Any sign but motion.
  absl::Duration last_progress_;
  std::optional<absl::Duration> last_work_;
  std::optional<absl::Duration> last_heartbeat_;
  absl::Duration last_excuse_ = -absl::InfiniteDuration();
  int64_t steps_ = 0;
  // For workers that show work but count no steps: in how many separate seconds there was work.
  int64_t busy_seconds_ = 0;
  absl::Duration next_busy_second_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_PROGRESS_H_
