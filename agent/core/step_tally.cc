#include "agent/core/step_tally.h"

#include <algorithm>

#include "lib/job/history.h"
#include "lib/job/timesheet.h"

namespace ptlaunch::agent {
namespace {

// A worker can write anything, such as NaN.
absl::Duration FromWorker(double seconds) {
  return seconds >= 0 && seconds < 1e10 ? absl::Seconds(seconds) : absl::ZeroDuration();
}

int64_t Millis(absl::Duration duration) {
  return absl::ToInt64Milliseconds(std::max(duration, absl::ZeroDuration()));
}

}  // namespace

void StepTally::Take(const Stepped& stepped) {
  Follow(stepped.is_heartbeat ? heartbeats_ : optimizer_, stepped.rank, stepped.step);
}

void StepTally::Take(const Saved& saved) { Follow(saves_, saved.rank, saved.save); }

void StepTally::Follow(std::optional<Track>& track, int rank, const v1::Step& step) const {
  if (track && rank > track->rank) return;
  const Reading reading{step.has_step() ? step.step() : step.count(), FromWorker(step.time()),
                        FromWorker(step.saved())};
  if (!track || rank < track->rank || step.has_step() != track->has_numbers) {
    const Reading first{step.has_first_step() ? step.first_step() : 1,
                        FromWorker(step.first_time()), FromWorker(step.first_saved())};
    track = {.rank = rank, .has_numbers = step.has_step(), .first = first, .last = first};
  }
  track->count = step.count();
  // A heartbeat that repeats a number shows no step, but a save that does so still takes time.
  if (reading.step == track->last.step && &track == &heartbeats_) return;
  const Reading before = std::exchange(track->last, reading);
  track->went_down |= reading.step < before.step;
  const int64_t best = ticket_.timesheet().best_step();
  if (before.step >= best) return;
  // The agent sees only a few steps each second, and the best step may lie between two of them.
  const auto from_before = [&](int64_t number) {
    return static_cast<double>(number) - static_cast<double>(before.step);
  };
  const double share = reading.step <= best ? 1 : from_before(best) / from_before(reading.step);
  track->repeats_until =
      before.working_time() + (reading.working_time() - before.working_time()) * share;
}

// A script may send heartbeats while it starts, or only once in many steps.
const StepTally::Track* StepTally::TimedTrack() const {
  if (optimizer_) return &*optimizer_;
  if (heartbeats_) return &*heartbeats_;
  return saves_ && saves_->has_numbers ? &*saves_ : nullptr;
}

std::pair<const StepTally::Track*, v1::Numbering> StepTally::NumberedTrack() const {
  const auto is_usable = [](const std::optional<Track>& track) {
    return track && track->has_numbers && !track->went_down;
  };
  // Heartbeats that come only now and then would hide the steps after the last heartbeat.
  const bool optimizer_is_finer = is_usable(optimizer_) && heartbeats_ &&
                                  optimizer_->count / 2 > heartbeats_->count &&
                                  optimizer_->last.step >= heartbeats_->last.step;
  // An earlier generation may have found that the script's numbers start anew in each epoch.
  const bool optimizer_goes_on = is_usable(optimizer_) && optimizer_->first.step > 1 &&
                                 ticket_.timesheet().numbering() == v1::BY_OPTIMIZER;
  if (is_usable(heartbeats_) && !optimizer_is_finer && !optimizer_goes_on)
    return {&*heartbeats_, v1::BY_SCRIPT};
  if (is_usable(optimizer_)) return {&*optimizer_, v1::BY_OPTIMIZER};
  if (is_usable(saves_) && !optimizer_ && !heartbeats_) return {&*saves_, v1::BY_SAVES};
  return {nullptr, v1::UNNUMBERED};
}

std::optional<absl::Duration> StepTally::TimeToFirstStep() const {
  const Track* timed = TimedTrack();
  return timed == nullptr ? std::nullopt : std::optional(timed->first.time - started_);
}

std::optional<v1::StepSpan> StepTally::SpanAt(absl::Duration now) const {
  const Track* timed = TimedTrack();
  if (timed == nullptr) return std::nullopt;
  const auto [numbered, numbering] = NumberedTrack();
  const bool numbers_end_later = numbered != nullptr && numbered->rank == timed->rank &&
                                 numbered->last.time > timed->last.time;
  const Reading& last = numbers_end_later ? numbered->last : timed->last;
  v1::StepSpan span;
  span.set_numbering(numbering);
  span.set_first_step(numbered != nullptr ? numbered->first.step : 1);
  span.set_last_step(numbered != nullptr ? numbered->last.step : timed->count);
  span.set_first_age_ms(Millis(now - timed->first.time));
  span.set_last_age_ms(Millis(now - last.time));
  span.set_saving_ms(Millis(last.saved - timed->first.saved));
  if (saves_ && saves_->rank == timed->rank) {
    span.set_saves(saves_->count);
    span.set_late_saving_ms(Millis(saves_->last.saved - last.saved));
    span.set_save_age_ms(Millis(now - saves_->last.time));
  }
  if (numbered != nullptr && numbering == ticket_.timesheet().numbering())
    span.set_redoing_ms(Millis(numbered->repeats_until - timed->first.working_time()));
  return span;
}

v1::Generation StepTally::EntryAt(absl::Duration now, const std::optional<v1::Cause>& cause) const {
  // The entry's times are by the coordinator's clock, which may differ from this machine's.
  const auto unix_millis = [this](absl::Duration time) {
    return ticket_.started_ms() + Millis(time - started_);
  };
  v1::Generation entry = StartOf(ticket_);
  if (stopped_) entry.set_stopped_ms(unix_millis(*stopped_));
  if (cause) {
    *entry.mutable_cause() = *cause;
    entry.set_ended_ms(unix_millis(now));
  }
  // A coordinator of the first release gives no totals to add to.
  if (ticket_.has_timesheet()) AccountFor(ticket_, {SpanAt(now), unix_millis(now)}, entry);
  return entry;
}

}  // namespace ptlaunch::agent
