// Turns the steps and saves of this node's workers in one generation into totals. All times are on
// the machine's monotonic clock, which the workers use too.
#ifndef PTLAUNCH_AGENT_CORE_STEP_TALLY_H_
#define PTLAUNCH_AGENT_CORE_STEP_TALLY_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/time/time.h"
#include "agent/core/events.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

class StepTally {
 public:
  StepTally(absl::Duration now, v1::Ticket ticket) : started_(now), ticket_(std::move(ticket)) {}

  void Take(const Stepped& stepped);
  void Take(const Saved& saved);
  // The generation has failed, or is being stopped. Only the first call counts.
  void NoteStop(absl::Duration now) { stopped_ = stopped_.value_or(now); }

  const v1::Ticket& ticket() const { return ticket_; }
  // Both are unset until a worker has made a step.
  std::optional<v1::StepSpan> SpanAt(absl::Duration now) const;
  std::optional<absl::Duration> TimeToFirstStep() const;
  // The generation's entry as this node alone has seen it. With `cause`, the generation ends now.
  v1::Generation EntryAt(absl::Duration now, const std::optional<v1::Cause>& cause) const;

 private:
  struct Reading {
    int64_t step = 0;
    absl::Duration time;
    absl::Duration saved;

    // A clock that stands still during saves.
    absl::Duration working_time() const { return time - saved; }
  };
  // One kind of step, from the lowest rank that makes that kind.
  struct Track {
    int rank = 0;
    bool has_numbers = false;
    bool went_down = false;
    int64_t count = 0;
    Reading first;
    Reading last;
    // The working time at which the track reached the ticket's best step, or has come closest.
    absl::Duration repeats_until = -absl::InfiniteDuration();
  };

  void Follow(std::optional<Track>& track, int rank, const v1::Step& step) const;
  // Null if there has been no step.
  const Track* TimedTrack() const;
  std::pair<const Track*, v1::Numbering> NumberedTrack() const;

  absl::Duration started_;
  std::optional<absl::Duration> stopped_;
  v1::Ticket ticket_;
  std::optional<Track> optimizer_;
  std::optional<Track> heartbeats_;
  std::optional<Track> saves_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_STEP_TALLY_H_
