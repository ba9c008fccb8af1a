// Divides a job's wall time into parts, by the rules of docs/goodput.md. All times are
// milliseconds, and all moments count from the Unix epoch.
#ifndef PTLAUNCH_LIB_JOB_TIMESHEET_H_
#define PTLAUNCH_LIB_JOB_TIMESHEET_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "proto/messages.pb.h"

namespace ptlaunch {

struct TimePart {
  // The key in JSON, and the label in metrics and tables.
  std::string_view name;
  std::string_view meaning;
  int64_t (v1::TimeSpent::*get)() const;
  void (v1::TimeSpent::*set)(int64_t);

  int64_t Of(const v1::TimeSpent& spent) const { return (spent.*get)(); }
  void Add(v1::TimeSpent& spent, int64_t millis) const { (spent.*set)(Of(spent) + millis); }
};

// Training comes first, and the unknown part comes last.
std::span<const TimePart> TimeParts();

void Add(v1::TimeSpent& sum, const v1::TimeSpent& more);
int64_t WallOf(const v1::TimeSpent& spent);
// Unset if the script has shown no steps.
std::optional<double> GoodputOf(const v1::Timesheet& sheet);

// What was seen of a generation's workers.
struct Sighting {
  // Unset if no worker has made a step. The ages count back from `now_ms`.
  std::optional<v1::StepSpan> steps;
  int64_t now_ms = 0;
  // False if every member was lost before it could report.
  bool has_witness = true;
};

// Fills in the steps and the times of `entry`, which must have the generation's start, and its
// stop, end and cause as far as they have come.
void AccountFor(const v1::Ticket& ticket, const Sighting& sighting, v1::Generation& entry);

// The totals at a time when `newest` is the run's newest generation, and no more is known of it.
v1::Timesheet TimesheetAfter(const v1::Generation& newest, int64_t now_ms);

// "8 ms", "0.4 s", "35 s", "12 min 5 s", "7 h 30 min".
std::string DescribeMillis(int64_t millis);
// "goodput 91.2% of 7 h 30 min; most time was lost to ...".
std::string DescribeGoodput(const v1::Timesheet& sheet);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_TIMESHEET_H_
