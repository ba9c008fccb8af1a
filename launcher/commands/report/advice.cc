#include "launcher/commands/report/advice.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/failure/report.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::report {
namespace {

using v1::TimeSpent;

// A loss is worth a change if it is at least a second, and at least 1% of the wall time.
bool Matters(const Analysis& analysis, int64_t millis) {
  return millis >= 1000 && millis >= WallOf(analysis.total.spent()) / 100;
}

const Settings& SettingsOf(const Analysis& analysis) { return analysis.story.runs.back().settings; }

TimeSpent LostTo(const Analysis& analysis, std::initializer_list<v1::Cause::Kind> kinds) {
  TimeSpent sum;
  for (const Loss& loss : analysis.losses) {
    if (std::ranges::contains(kinds, loss.kind)) Add(sum, loss.spent);
  }
  return sum;
}

std::string OnHosts(const Analysis& analysis) {
  std::vector<v1::HostRecord> evicted;
  for (const NotableHost& host : analysis.hosts) {
    if (!host.record.evicted) continue;
    v1::HostRecord& record = evicted.emplace_back();
    record.set_host(host.name);
    record.set_slurm_node(host.record.slurm_node);
  }
  if (evicted.empty()) return "";
  return absl::StrCat("The job evicted ", Count(std::ssize(evicted), "host"),
                      ". Until the repair, submit jobs with ", ExcludeOption(evicted));
}

// Young's rule: if a save pauses the job for C, and the job runs for M between two failures, then
// saving and repeated steps together cost least at an interval of the square root of 2CM.
std::string OnCheckpoints(const Analysis& analysis) {
  const TimeSpent& spent = analysis.total.spent();
  int64_t saves = 0;
  int64_t steps = 0;
  int64_t failures = 0;
  int64_t generations = 0;
  // A report lists only the last 100 generations, so the totals cannot be divided by these counts.
  TimeSpent listed;
  for (const Run& run : analysis.story.runs) {
    for (const auto& [number, generation] : run.generations) {
      if (!generation.first_step || !generation.last_step) continue;
      Add(listed, generation.spent);
      ++generations;
      saves += generation.saves;
      steps += std::clamp<int64_t>(generation.last_step->step() - generation.first_step->step(), 0,
                                   int64_t{1} << 40);
      const bool was_killed =
          !generation.cause && generation.ended_ms == 0 && &run != &analysis.story.runs.back();
      failures += static_cast<int>(was_killed || OutcomeOf(generation) == Outcome::kFailed);
    }
  }
  if (saves == 0 && Matters(analysis, spent.redoing_ms())) {
    return absl::StrCat("Repeated steps took ", DescribeMillis(spent.redoing_ms()),
                        ", and no save was seen. Save with ptlaunch.checkpoint, which is cheap "
                        "enough to call every few steps, and add --checkpoint-dir");
  }
  if (saves == 0 || listed.saving_ms() < saves || steps == 0 || failures == 0) return "";
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  const int64_t working = listed.training_ms() + listed.redoing_ms();
  const double step = std::max(ratio(working, steps), 1e-3);
  const double pause = ratio(listed.saving_ms(), saves);
  const double best = std::max(step, std::sqrt(2 * pause * ratio(working, failures)));
  // Each generation may have ended just after a save or just before one, so the script's interval
  // is known only within these bounds.
  const double longest = ratio(working, saves);
  const double shortest = ratio(working, saves + generations);
  const char* change = best > 1.5 * longest    ? "Save less often"
                       : shortest > 1.5 * best ? "Save more often"
                                               : "Keep saving as often";
  const auto in_steps = [step](double millis) {
    return std::llround(std::max(millis / step, 1.0));
  };
  const std::string range =
      in_steps(shortest) == in_steps(longest) ? "" : absl::StrCat(in_steps(shortest), " to ");
  return absl::StrCat(change, ": the interval between saves was ", range,
                      Count(in_steps(longest), "step"), ", and the best interval is about ",
                      Count(in_steps(best), "step"), " (", DescribeMillis(std::llround(best)),
                      " of training). Each save took ", DescribeMillis(std::llround(pause)),
                      ", and the job had ", Count(failures, "failure"), " in ",
                      DescribeMillis(working), " of training");
}

std::string OnHangs(const Analysis& analysis) {
  const auto& timeout = SettingsOf(analysis).hang_timeout;
  // A collective's own timeout shows as a worker's failure.
  const int64_t stalled =
      LostTo(analysis, {v1::Cause::HANG, v1::Cause::WORKER_EXITED, v1::Cause::WORKER_SIGNALLED})
          .stalled_ms();
  const int64_t hung = LostTo(analysis, {v1::Cause::HANG}).stalled_ms();
  if (timeout ? !Matters(analysis, hung) : !Matters(analysis, stalled) || stalled < 180'000)
    return "";
  if (!timeout) {
    return absl::StrCat("The job made no step for ", DescribeMillis(stalled),
                        " before its failures were known. Add --hang-timeout auto");
  }
  const auto hangs = std::ranges::find(analysis.losses, v1::Cause::HANG, &Loss::kind);
  double seconds = 0;
  const bool outlasted_timeout =
      absl::SimpleAtod(*timeout, &seconds) &&
      static_cast<double>(hung) > 2000 * seconds * static_cast<double>(hangs->count);
  return absl::StrCat("Hangs lasted ", DescribeMillis(hung), " under --hang-timeout ", *timeout,
                      outlasted_timeout
                          ? ". A hang soon after a start lasts until --startup-timeout, so lower "
                            "that flag if the workers never need that long to start"
                          : ". If the script never pauses that long, give fewer seconds");
}

std::string OnStarts(const Analysis& analysis) {
  int64_t starting = 0;
  for (const Run& run : analysis.story.runs) {
    // The preloaded process does not outlive a run.
    for (const auto& [number, generation] : run.generations)
      starting += number > 1 ? generation.spent.starting_ms() : 0;
  }
  if (!Matters(analysis, starting) || SettingsOf(analysis).preload == "auto") return "";
  return absl::StrCat("Starting the workers again took ", DescribeMillis(starting),
                      ". Add --preload=auto, so that a restart skips Python's imports");
}

std::string OnSpares(const Analysis& analysis) {
  const int64_t waiting =
      LostTo(analysis, {v1::Cause::NODE_LOST, v1::Cause::NODE_EVICTED, v1::Cause::NODE_DRAINED})
          .waiting_ms();
  if (!Matters(analysis, waiting)) return "";
  return absl::StrCat("The job waited ", DescribeMillis(waiting),
                      " for nodes after it had lost some. Give the job a spare: one more host than "
                      "--nnodes");
}

std::string OnStops(const Analysis& analysis) {
  const double grace = SettingsOf(analysis).shutdown_timeout;
  int64_t outlasted = 0;
  for (const Run& run : analysis.story.runs) {
    for (const auto& [number, generation] : run.generations) {
      const int64_t stopping = generation.spent.stopping_ms();
      if (generation.cause && grace > 0 && static_cast<double>(stopping) >= 1000 * grace)
        outlasted += stopping;
    }
  }
  if (!Matters(analysis, outlasted)) return "";
  return absl::StrCat("Workers that did not exit on SIGTERM cost ", DescribeMillis(outlasted),
                      ". Unless they need that time to save, lower --shutdown-timeout from ",
                      grace);
}

std::string OnBudget(const Analysis& analysis) {
  const Run& run = analysis.story.runs.back();
  const bool may_pass =
      run.cause && (run.cause->kind == v1::Cause::HANG || run.cause->kind == v1::Cause::NODE_LOST);
  if (!may_pass || run.settings.max_restarts > 0 || run.generations.empty()) return "";
  return "The job had no restarts, so its first failure ended it. Add --max-restarts";
}

std::string OnSteps(const Analysis& analysis) {
  // A report of the first release has no settings, and that release counted no steps.
  if (SettingsOf(analysis).preload.empty() ||
      analysis.total.spent().unknown_ms() + analysis.total.spent().training_ms() == 0)
    return "";
  if (!analysis.total.shows_steps()) {
    return "No steps were seen, so the goodput is unknown. If the script trains without a PyTorch "
           "optimizer, call ptlaunch.heartbeat(step=step) after each step";
  }
  for (const Run& run : analysis.story.runs) {
    for (const auto& [number, generation] : run.generations) {
      if (analysis.total.may_hide_redoing() && generation.last_step && generation.numbering.empty())
        return "The steps had no numbers that last across restarts, so repeated steps count as "
               "training. Call ptlaunch.heartbeat(step=step) after each step";
    }
  }
  return "";
}

}  // namespace

std::vector<std::string> Advise(const Analysis& analysis) {
  std::vector<std::string> advice;
  for (const auto rule :
       {OnHosts, OnBudget, OnCheckpoints, OnHangs, OnStarts, OnSpares, OnStops, OnSteps}) {
    if (std::string text = rule(analysis); !text.empty()) advice.push_back(std::move(text));
  }
  return advice;
}

}  // namespace ptlaunch::report
