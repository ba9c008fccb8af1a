// Works out, over all of a job's runs, where the time went and which hosts stand out.
#ifndef PTLAUNCH_LAUNCHER_COMMANDS_REPORT_ANALYSIS_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_REPORT_ANALYSIS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/commands/report/story.h"
#include "lib/failure/cause.h"

namespace ptlaunch::report {

// The generations that ended for one kind of cause. Each costs its own stall and stop, the wait for
// the next generation, and that generation's start and repeated steps.
struct Loss {
  v1::Cause::Kind kind = v1::Cause::KIND_UNSPECIFIED;
  int64_t count = 0;
  v1::TimeSpent spent;
};

struct NotableHost {
  std::string name;
  Host record;
  // How often the host's node was lost.
  int64_t losses = 0;

  // A worker can fail for the script's own reasons, so blame alone says little about a host.
  bool should_be_reported() const { return record.evicted || losses > 0; }
};

struct Analysis {
  Story story;
  v1::Timesheet total;
  // The job held no machines then, so this is no part of `total`.
  int64_t between_runs_ms = 0;
  // Both have the worst first.
  std::vector<Loss> losses;
  std::vector<NotableHost> hosts;
};

Analysis Analyse(Story story);

Outcome OutcomeOf(const Generation& generation);
Outcome OutcomeOf(const Run& run);

}  // namespace ptlaunch::report

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_REPORT_ANALYSIS_H_
