#include <utf8_validity.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "launcher/status/views.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::control {
namespace {

using v1::JobStatus;

std::string Label(std::string_view name, std::string_view value) {
  // Prometheus refuses a whole scrape that is not UTF-8.
  const std::string text =
      utf8_range::IsStructurallyValid(value) ? Printable(value) : absl::CHexEscape(value);
  return absl::StrCat(name, "=\"", absl::StrReplaceAll(text, {{"\\", R"(\\)"}, {"\"", R"(\")"}}),
                      "\"");
}

// A daemon may still hold an earlier run beside the next run of the same job id, but Prometheus
// allows each set of labels once. Runs come oldest first.
std::vector<std::reference_wrapper<const JobStatus>> LatestRuns(Jobs runs) {
  std::map<std::string_view, const JobStatus*> by_id;
  for (const JobStatus& run : runs) by_id[run.settings().job_id()] = &run;
  std::vector<std::reference_wrapper<const JobStatus>> latest;
  latest.reserve(by_id.size());
  for (const auto& [id, run] : by_id) latest.emplace_back(*run);
  return latest;
}

std::string Value(double value) {
  if (std::isfinite(value)) return absl::StrFormat("%.15g", value);
  return std::isnan(value) ? "NaN" : value > 0 ? "+Inf" : "-Inf";
}

}  // namespace

std::string RenderMetrics(Jobs runs) {
  const auto jobs = LatestRuns(runs);
  std::string out;
  std::string_view name;
  const auto begin = [&](std::string_view metric, std::string_view help) {
    name = metric;
    absl::StrAppend(&out, "# HELP ptlaunch_", name, " ", help, "\n# TYPE ptlaunch_", name,
                    " gauge\n");
  };
  const auto sample = [&](const JobStatus& job, const std::string& label, auto value) {
    absl::StrAppend(&out, "ptlaunch_", name, "{", Label("job_id", job.settings().job_id()),
                    label.empty() ? "" : ",", label, "} ", Value(static_cast<double>(value)), "\n");
  };
  const auto gauge = [&](std::string_view metric, std::string_view help,
                         const std::function<int64_t(const JobStatus&)>& value) {
    begin(metric, help);
    for (const JobStatus& job : jobs) sample(job, "", value(job));
  };
  gauge("generation", "The current generation.", &JobStatus::generation);
  gauge("world_size", "The ranks of the current generation.", &JobStatus::world_size);
  gauge("restarts_used", "Restarts that counted against the budget.", &JobStatus::restarts_used);
  gauge("max_restarts", "The budget of restarts.",
        [](const JobStatus& job) { return job.settings().max_restarts(); });
  gauge("generation_start_time_seconds", "When the last generation started.",
        [](const JobStatus& job) {
          return job.history().empty() ? 0 : job.history().rbegin()->started_ms() / 1000;
        });

  const auto pace_gauge = [&](std::string_view metric, std::string_view help, auto value) {
    begin(metric, help);
    for (const JobStatus& job : jobs) {
      if (job.has_pace()) sample(job, "", std::invoke(value, job.pace()));
    }
  };
  pace_gauge("step", "The latest step of the current generation.", &v1::Pace::step);
  pace_gauge("steps_per_second", "The rate over about 30 s up to the latest step.",
             &v1::Pace::steps_per_second);
  pace_gauge("seconds_since_step", "The time since the latest step.",
             [](const v1::Pace& pace) { return static_cast<double>(pace.idle_ms()) / 1000; });
  begin("reported", "The numbers that the script gives to ptlaunch.heartbeat().");
  for (const JobStatus& job : jobs) {
    std::set<std::string> labels;  // Escaping can make two names alike.
    for (const v1::Number& number : job.pace().numbers()) {
      const auto [label, is_new] = labels.insert(Label("name", number.name()));
      if (is_new) sample(job, *label, number.value());
    }
  }
  begin("checkpoint_safe_step", "The newest step that is in memory on all nodes and their peers.");
  for (const JobStatus& job : jobs) {
    if (job.checkpoints().has_safe_step()) sample(job, "", job.checkpoints().safe_step());
  }
  begin("checkpoint_disk_step", "The last step that has reached the checkpoint folder.");
  for (const JobStatus& job : jobs) {
    if (job.checkpoints().has_disk_step()) sample(job, "", job.checkpoints().disk_step());
  }
  begin("checkpoint_wait_seconds",
        "The longest that one node's saves have waited in the generation.");
  for (const JobStatus& job : jobs) {
    if (job.has_checkpoints())
      sample(job, "", static_cast<double>(job.checkpoints().waited_ms()) / 1000);
  }
  begin("time_seconds", "Where the job's time has gone. The parts add up to the wall time.");
  for (const JobStatus& job : jobs) {
    if (!job.has_timesheet()) continue;
    for (const TimePart& part : TimeParts())
      sample(job, Label("part", part.name),
             static_cast<double>(part.Of(job.timesheet().spent())) / 1000);
  }
  begin("goodput", "The share of the wall time that has gone into new steps.");
  for (const JobStatus& job : jobs) {
    if (const auto goodput = GoodputOf(job.timesheet())) sample(job, "", *goodput);
  }
  gauge("stragglers", "Ranks that reach collectives late at each step, up to 16.",
        &JobStatus::stragglers_size);
  begin("straggler_lag_seconds", "How late a straggler is at each step.");
  for (const JobStatus& job : jobs) {
    for (const v1::Straggler& straggler : job.stragglers()) {
      sample(job,
             absl::StrCat(Label("rank", absl::StrCat(straggler.rank())), ",",
                          Label("host", straggler.hostname())),
             straggler.lag());
    }
  }

  begin("phase", "1 for the phase that the job is in.");
  for (const JobStatus& job : jobs) {
    for (const char* phase : {"forming", "starting", "running", "stopping", "succeeded", "failed"})
      sample(job, Label("phase", phase), job.phase() == phase ? 1 : 0);
  }
  begin("nodes", "Nodes by state.");
  for (const JobStatus& job : jobs) {
    for (const char* state : {"waiting", "starting", "running", "stopping", "done", "spare",
                              "leaving", "unreachable"}) {
      sample(job, Label("state", state),
             std::ranges::count(job.nodes(), state, &v1::NodeStatus::state));
    }
  }
  begin("recent_failures",
        "Of the last 100 generations, those that ended for this cause on this host.");
  for (const JobStatus& job : jobs) {
    std::map<std::string, int> counts;
    for (const v1::Generation& generation : job.history()) {
      const v1::Cause& cause = generation.cause();
      if (generation.has_cause())
        ++counts[absl::StrCat(
            Label("cause", absl::AsciiStrToLower(v1::Cause::Kind_Name(cause.kind()))), ",",
            Label("host", cause.hostname()))];
    }
    for (const auto& [labels, count] : counts) sample(job, labels, count);
  }
  return out;
}

}  // namespace ptlaunch::control
