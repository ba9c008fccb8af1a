#include "agent/core/progress.h"

#include <algorithm>

namespace ptlaunch::agent {
namespace {

using v1::AgentState;

// A gap may be this many times as long as the longest so far.
constexpr int kMargin = 5;
// An evaluation, a checkpoint or a compilation is busy without doing steps, but so is a loop that
// retries for ever. Such a phase may last this many times as long as the shortest stall.
constexpr int kPatienceWhileBusy = 20;

}  // namespace

void Progress::Note(absl::Duration now, Sign sign, int64_t steps) {
  // The time up to the second step holds loading and compiling, which say nothing about later
  // steps.
  const bool learns = steps_ >= 2 || busy_seconds_ >= 3;
  if (learns) gaps_.without_signs = std::max(gaps_.without_signs, now - last_sign_);
  last_sign_ = now;
  if (sign == Sign::kMotion) return;
  last_progress_ = now;
  if (sign == Sign::kOutput) return;
  if (learns) gaps_.without_work = std::max(gaps_.without_work, now - *last_work_);
  last_work_ = now;
  if (sign == Sign::kHeartbeat) last_heartbeat_ = now;
  steps_ = std::max(steps_, steps);
  if (now >= next_busy_second_) {
    ++busy_seconds_;
    next_busy_second_ = now + absl::Seconds(1);
  }
}

void Progress::Excuse(absl::Duration now, Holdup holdup) {
  if (holdup == Holdup::kStart) started_ = now;
  last_excuse_ = last_sign_ = now;
  if (last_work_) last_work_ = now;
}

AgentState::Activity Progress::At(absl::Duration now, const Timeouts& timeouts) const {
  if (timeouts.stall_is_hang)
    return StallAt(now, timeouts) ? AgentState::QUIET : AgentState::ACTIVE;
  if (last_heartbeat_)
    return now - *last_heartbeat_ < timeouts.hang ? AgentState::BEATING : AgentState::BEATS_STOPPED;
  return now - started_ < timeouts.startup || now - last_progress_ < timeouts.hang
             ? AgentState::ACTIVE
             : AgentState::QUIET;
}

std::optional<AgentState::Stall> Progress::StallAt(absl::Duration now,
                                                   const Timeouts& timeouts) const {
  const bool has_pace = steps_ >= 6 || busy_seconds_ >= 10;
  const absl::Duration least =
      has_pace ? timeouts.shortest_stall
               : std::max(timeouts.shortest_stall, timeouts.shortest_stall_at_start);
  const bool is_still = now - last_sign_ >= std::max(least, kMargin * gaps_.without_signs);
  const bool is_busy_in_vain =
      has_pace &&
      now - *last_work_ >= std::max(kPatienceWhileBusy * least, kMargin * gaps_.without_work);
  if (!is_still && !is_busy_in_vain) return std::nullopt;
  AgentState::Stall stall;
  stall.set_lasted_ms(absl::ToInt64Milliseconds(now - (is_still ? last_sign_ : *last_work_)));
  stall.set_had_pace(has_pace);
  return stall;
}

}  // namespace ptlaunch::agent
