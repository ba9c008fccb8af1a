#include "lib/job/timesheet.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace ptlaunch {
namespace {

using v1::TimeSpent;

constexpr auto kParts = std::to_array<TimePart>({
    {"training", "steps that were done for the first time", &TimeSpent::training_ms,
     &TimeSpent::set_training_ms},
    {"redoing", "steps that were done again", &TimeSpent::redoing_ms, &TimeSpent::set_redoing_ms},
    {"saving", "pauses for checkpoints", &TimeSpent::saving_ms, &TimeSpent::set_saving_ms},
    {"starting", "from the workers' start to their first step", &TimeSpent::starting_ms,
     &TimeSpent::set_starting_ms},
    {"stalled", "from the last step until ptlaunch noticed a failure", &TimeSpent::stalled_ms,
     &TimeSpent::set_stalled_ms},
    {"stopping", "the workers' exit, after a failure or at the job's end", &TimeSpent::stopping_ms,
     &TimeSpent::set_stopping_ms},
    {"waiting", "for nodes to be ready, or before a restart", &TimeSpent::waiting_ms,
     &TimeSpent::set_waiting_ms},
    {"unknown", "no steps were seen", &TimeSpent::unknown_ms, &TimeSpent::set_unknown_ms},
});

// The moments of a generation, in order. They come from several machines' clocks, and the steps
// come from a worker, so each is forced to lie between its neighbours.
struct Moments {
  int64_t start = 0;
  int64_t stop = 0;
  int64_t end = 0;
};

void AccountWithoutSteps(const Moments& at, bool has_witness, TimeSpent& spent,
                         v1::Timesheet& sheet) {
  spent.set_stopping_ms(at.end - at.stop);
  if (has_witness && sheet.shows_steps()) return spent.set_starting_ms(at.stop - at.start);
  spent.set_unknown_ms(at.stop - at.start);
  if (has_witness) return sheet.set_stepless_ms(sheet.stepless_ms() + spent.unknown_ms());
  sheet.set_may_hide_redoing(true);
}

void AccountAfterLastStep(const Moments& at, int64_t last, const v1::StepSpan& steps,
                          v1::Generation& entry) {
  TimeSpent& spent = *entry.mutable_spent();
  const int64_t saving = std::clamp<int64_t>(steps.late_saving_ms(), 0, at.end - last);
  spent.set_saving_ms(spent.saving_ms() + saving);
  const int64_t rest = at.end - last - saving;
  if (entry.stopped_ms() == 0) {
    // Only the next step, or a failure, will show what a running generation is doing now.
    const bool has_succeeded = entry.ended_ms() != 0 && !entry.has_cause();
    return has_succeeded ? spent.set_stopping_ms(rest) : spent.set_unknown_ms(rest);
  }
  // A save may have come before the failure, or after it in a handler for SIGTERM.
  const int64_t stop = std::max(at.stop, last);
  const int64_t saved_until = at.end - std::clamp<int64_t>(steps.save_age_ms(), 0, at.end - last);
  const int64_t saving_after_stop = std::clamp<int64_t>(saved_until - stop, 0, saving);
  spent.set_stopping_ms(std::min(at.end - stop - saving_after_stop, rest));
  spent.set_stalled_ms(rest - spent.stopping_ms());
}

void AccountWithSteps(const Moments& at, const v1::StepSpan& steps, v1::Generation& entry) {
  const int64_t first = at.end - std::clamp<int64_t>(steps.first_age_ms(), 0, at.end - at.start);
  const int64_t last = at.end - std::clamp<int64_t>(steps.last_age_ms(), 0, at.end - first);
  entry.mutable_first_step()->set_step(steps.first_step());
  entry.mutable_first_step()->set_time_ms(first);
  entry.mutable_last_step()->set_step(steps.last_step());
  entry.mutable_last_step()->set_time_ms(last);
  entry.set_numbering(steps.numbering());
  entry.set_saves(steps.saves());

  TimeSpent& spent = *entry.mutable_spent();
  spent.set_starting_ms(first - at.start);
  spent.set_saving_ms(std::clamp<int64_t>(steps.saving_ms(), 0, last - first));
  const int64_t stepping = last - first - spent.saving_ms();
  spent.set_redoing_ms(std::clamp<int64_t>(steps.redoing_ms(), 0, stepping));
  spent.set_training_ms(stepping - spent.redoing_ms());
  AccountAfterLastStep(at, last, steps, entry);
}

void NoteSteps(const v1::Generation& entry, v1::Timesheet& sheet) {
  const bool is_comparable = sheet.has_best_step() && sheet.numbering() == entry.numbering();
  if (sheet.shows_steps() && !is_comparable && entry.spent().training_ms() > 0)
    sheet.set_may_hide_redoing(true);
  if (entry.numbering() != v1::UNNUMBERED) {
    const int64_t last = entry.last_step().step();
    sheet.set_best_step(is_comparable ? std::max(last, sheet.best_step()) : last);
    sheet.set_numbering(entry.numbering());
  } else if (entry.spent().training_ms() > 0) {
    sheet.clear_best_step();
    sheet.clear_numbering();
  }
  TimeSpent& spent = *sheet.mutable_spent();
  spent.set_unknown_ms(spent.unknown_ms() - sheet.stepless_ms());
  spent.set_starting_ms(spent.starting_ms() + sheet.stepless_ms());
  sheet.clear_stepless_ms();
  sheet.set_shows_steps(true);
}

// A ticket may have come back from any node, so its numbers must not make a sum overflow.
v1::Timesheet WithinBounds(v1::Timesheet sheet) {
  constexpr int64_t kLongest = int64_t{1} << 50;
  TimeSpent& spent = *sheet.mutable_spent();
  for (const TimePart& part : kParts)
    (spent.*part.set)(std::clamp<int64_t>(part.Of(spent), 0, kLongest));
  sheet.set_stepless_ms(std::clamp<int64_t>(sheet.stepless_ms(), 0, spent.unknown_ms()));
  return sheet;
}

}  // namespace

std::span<const TimePart> TimeParts() { return kParts; }

void Add(TimeSpent& sum, const TimeSpent& more) {
  for (const TimePart& part : kParts) part.Add(sum, part.Of(more));
}

int64_t WallOf(const TimeSpent& spent) {
  int64_t wall = 0;
  for (const TimePart& part : kParts) wall += part.Of(spent);
  return wall;
}

std::optional<double> GoodputOf(const v1::Timesheet& sheet) {
  const int64_t wall = WallOf(sheet.spent());
  if (!sheet.shows_steps() || wall <= 0) return std::nullopt;
  return static_cast<double>(sheet.spent().training_ms()) / static_cast<double>(wall);
}

void AccountFor(const v1::Ticket& ticket, const Sighting& sighting, v1::Generation& entry) {
  Moments at{.end = std::max<int64_t>(sighting.now_ms, 0)};
  at.start = std::clamp<int64_t>(entry.started_ms(), 0, at.end);
  at.stop = entry.stopped_ms() == 0 ? at.end : std::clamp(entry.stopped_ms(), at.start, at.end);
  v1::Timesheet& sheet = *entry.mutable_timesheet() = WithinBounds(ticket.timesheet());
  if (ticket.checks_pairs()) {
    entry.mutable_spent()->set_waiting_ms(at.end - at.start);
  } else if (sighting.steps) {
    AccountWithSteps(at, *sighting.steps, entry);
    NoteSteps(entry, sheet);
  } else {
    AccountWithoutSteps(at, sighting.has_witness, *entry.mutable_spent(), sheet);
  }
  Add(*sheet.mutable_spent(), entry.spent());
}

v1::Timesheet TimesheetAfter(const v1::Generation& newest, int64_t now_ms) {
  v1::Timesheet sheet = WithinBounds(newest.timesheet());
  const auto since = [now = std::max<int64_t>(now_ms, 0)](int64_t moment) {
    return now - std::clamp<int64_t>(moment, 0, now);
  };
  TimeSpent& spent = *sheet.mutable_spent();
  if (newest.ended_ms() != 0) {
    spent.set_waiting_ms(spent.waiting_ms() + since(newest.ended_ms()));
  } else {
    spent.set_unknown_ms(spent.unknown_ms() + since(newest.started_ms()));
    sheet.set_may_hide_redoing(true);
  }
  return sheet;
}

std::string DescribeMillis(int64_t millis) {
  const int64_t seconds = (millis + 500) / 1000;
  if (millis < 100) return absl::StrCat(millis, " ms");
  if (millis < 9950) return absl::StrFormat("%.1f s", static_cast<double>(millis) / 1000);
  if (seconds < 120) return absl::StrCat(seconds, " s");
  if (seconds < 3600) return absl::StrCat(seconds / 60, " min ", seconds % 60, " s");
  return absl::StrCat(seconds / 3600, " h ", seconds / 60 % 60, " min");
}

std::string DescribeGoodput(const v1::Timesheet& sheet) {
  const TimeSpent& spent = sheet.spent();
  const std::string wall = DescribeMillis(WallOf(spent));
  const std::optional<double> goodput = GoodputOf(sheet);
  if (!goodput) return absl::StrCat("goodput unknown over ", wall, ", since no steps were seen");
  std::string text = absl::StrFormat("goodput %.1f%% of %s", 100 * *goodput, wall);
  if (sheet.may_hide_redoing()) text += ", which may include repeated steps";
  const auto losses = TimeParts().subspan(1, kParts.size() - 2);
  const TimePart& largest =
      *std::ranges::max_element(losses, {}, [&](const TimePart& part) { return part.Of(spent); });
  absl::StrAppend(&text, "; most time was lost to ", largest.name, ": ",
                  DescribeMillis(largest.Of(spent)), " (", largest.meaning, ")");
  if (spent.unknown_ms() > largest.Of(spent))
    absl::StrAppend(&text, "; ", DescribeMillis(spent.unknown_ms()), " is unknown");
  return text;
}

}  // namespace ptlaunch
