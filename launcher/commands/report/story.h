// All that a --report or --history file says about a job. Times are milliseconds since the Unix
// epoch, and 0 where the file has none. All text came from the file, so each view escapes it.
#ifndef PTLAUNCH_LAUNCHER_COMMANDS_REPORT_STORY_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_REPORT_STORY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/messages.pb.h"

namespace ptlaunch::report {

struct Cause {
  v1::Cause::Kind kind = v1::Cause::KIND_UNSPECIFIED;
  std::string summary;
  std::string host;
  // The worker's error, or else its last line of output.
  std::string error;
  // The cause as the file has it.
  std::string json;
};

struct Generation {
  int64_t number = 0;
  int64_t started_ms = 0;
  int64_t stopped_ms = 0;
  int64_t ended_ms = 0;
  int64_t nodes = 0;
  int64_t world_size = 0;
  std::optional<Cause> cause;
  std::vector<std::string> hosts;
  std::optional<v1::StepMark> first_step;
  std::optional<v1::StepMark> last_step;
  // Empty if the steps' numbers start anew in each generation.
  std::string numbering;
  int64_t saves = 0;
  v1::TimeSpent spent;
  std::vector<v1::Straggler> stragglers;
  // The generation as the file has it.
  std::string json;
};

struct Host {
  // Empty unless SLURM has started the host's node.
  std::string slurm_node;
  int64_t failures = 0;
  bool evicted = false;
  std::string reason;
  // The time of the eviction.
  int64_t evicted_ms = 0;
};

// What the user had chosen. A report of the first release has only `max_restarts`.
struct Settings {
  int64_t max_restarts = 0;
  // off, on or auto.
  std::string preload;
  // Unset if no hang ends a generation.
  std::optional<std::string> hang_timeout;
  double shutdown_timeout = 0;
};

// One launch of the job. Each requeue begins another run.
struct Run {
  std::string id;
  std::string job_id;
  // The times of the first and the last thing that the file says about the run.
  int64_t began_ms = 0;
  int64_t last_ms = 0;
  // Unset if the run is still going, or was killed before it could record its end.
  std::optional<int64_t> exit_code;
  std::optional<Cause> cause;
  Settings settings;
  v1::Timesheet timesheet;
  std::map<int64_t, Generation> generations;
  std::map<std::string, Host> hosts;
};

struct Story {
  // In order, and never empty.
  std::vector<Run> runs;
  // The lines of a history that were cut short or damaged.
  int64_t skipped_lines = 0;
  // The host that wrote the report file, if its node left without knowing the job's result.
  std::optional<std::string> early_leaver;
};

}  // namespace ptlaunch::report

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_REPORT_STORY_H_
