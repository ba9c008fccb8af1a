#include "launcher/commands/report/read.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "launcher/commands/report/analysis.h"
#include "lib/failure/json.h"
#include "lib/job/timesheet.h"

namespace ptlaunch::report {
namespace {

constexpr int kNewestVersion = 1;

// Writing JSON is recursive, so values that are nested deeper than any of ours are dropped.
Json Parse(std::string_view text) {
  return Json::parse(
      text, [](int depth, Json::parse_event_t, Json&) { return depth < 32; },
      /*allow_exceptions=*/false);
}

const Json& At(const Json& object, std::string_view key) {
  static const Json null;
  const auto entry = object.find(key);
  return entry == object.end() ? null : *entry;
}

const Json& ListAt(const Json& object, std::string_view key) {
  static const Json empty = Json::array();
  return At(object, key).is_array() ? At(object, key) : empty;
}

std::string Text(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

// The bounds keep every sum from overflowing.
double Real(const Json& value) {
  return value.is_number() ? std::clamp(value.get<double>(), 0.0, 1e9) : 0;
}
int64_t Whole(const Json& value) {
  return value.is_number() ? std::llround(std::clamp(value.get<double>(), -1e15, 1e15)) : 0;
}

int64_t Moment(const Json& value) {
  absl::Time time;
  if (!absl::ParseTime(absl::RFC3339_full, Text(value), &time, nullptr)) return 0;
  return std::clamp<int64_t>(absl::ToUnixMillis(time), 0, int64_t{1} << 44);
}

std::string LastLine(const std::string& text) {
  const std::string_view trimmed = absl::StripTrailingAsciiWhitespace(text);
  return std::string(trimmed.substr(trimmed.find_last_of("\r\n") + 1));
}

std::optional<Cause> ReadCause(const Json& json) {
  if (!json.is_object()) return std::nullopt;
  Cause cause{
      .summary = Text(At(json, "summary")), .host = Text(At(json, "host")), .json = DumpLine(json)};
  std::ignore = v1::Cause::Kind_Parse(absl::AsciiStrToUpper(Text(At(json, "kind"))), &cause.kind);
  // With a witness, the output is that of a rank which only waited for the culprit. The last line
  // of a worker that was killed has nothing to do with its end.
  if (At(json, "witness").is_null()) {
    cause.error = LastLine(Text(At(json, "error")));
    if (cause.error.empty() && cause.kind == v1::Cause::WORKER_EXITED)
      cause.error = LastLine(Text(At(json, "stderr_tail")));
  }
  return cause;
}

v1::TimeSpent ReadSpent(const Json& json) {
  v1::TimeSpent spent;
  for (const TimePart& part : TimeParts())
    part.Add(spent, std::llround(1000 * Real(At(json, part.name))));
  return spent;
}

std::optional<v1::StepMark> ReadStep(const Json& json) {
  if (!json.is_object()) return std::nullopt;
  v1::StepMark mark;
  mark.set_step(Whole(At(json, "step")));
  mark.set_time_ms(Moment(At(json, "time")));
  return mark;
}

Generation ReadGeneration(const Json& json) {
  Generation generation{.number = Whole(At(json, "generation")),
                        .started_ms = Moment(At(json, "started")),
                        .stopped_ms = Moment(At(json, "stopped")),
                        .ended_ms = Moment(At(json, "ended")),
                        .nodes = Whole(At(json, "nodes")),
                        .world_size = Whole(At(json, "world_size")),
                        .cause = ReadCause(At(json, "cause")),
                        .first_step = ReadStep(At(json, "first_step")),
                        .last_step = ReadStep(At(json, "last_step")),
                        .numbering = Text(At(json, "steps_numbered")),
                        .saves = std::llround(Real(At(json, "saves"))),
                        .spent = ReadSpent(At(json, "time")),
                        .json = DumpLine(json)};
  if (!At(json, "time").is_object())
    generation.spent.set_unknown_ms(
        std::max<int64_t>(0, generation.ended_ms - generation.started_ms));
  for (const Json& host : ListAt(json, "hosts")) {
    if (host.is_string()) generation.hosts.push_back(Text(host));
  }
  for (const Json& entry : ListAt(json, "stragglers")) {
    v1::Straggler& straggler = generation.stragglers.emplace_back();
    straggler.set_rank(static_cast<int>(Real(At(entry, "rank"))));
    straggler.set_hostname(Text(At(entry, "host")));
    straggler.set_lag(Real(At(entry, "lag")));
  }
  return generation;
}

void NoteMoment(int64_t moment, Run& run) {
  if (moment == 0) return;
  run.began_ms = run.began_ms == 0 ? moment : std::min(run.began_ms, moment);
  run.last_ms = std::max(run.last_ms, moment);
}

// Several nodes may write of a generation's end. As a rule, the later line counts.
bool TellsEndBetter(const Generation& known, const Generation& later) {
  if (known.ended_ms == 0) return false;
  if (later.ended_ms == 0) return true;
  // Only the coordinator's account names the hosts. A node that leaves gives its own guess.
  if (known.hosts.empty()) return false;
  // A coordinator that takes over between two generations ends the earlier generation once more.
  const auto is_loss = [](const Generation& generation) {
    return generation.cause && generation.cause->kind == v1::Cause::NODE_LOST;
  };
  return later.hosts.empty() || (is_loss(later) && !is_loss(known));
}

void TakeGeneration(const Json& json, Run& run) {
  if (!json.is_object()) return;
  Generation generation = ReadGeneration(json);
  NoteMoment(generation.started_ms, run);
  NoteMoment(generation.ended_ms, run);
  Generation& known = run.generations[generation.number];
  if (TellsEndBetter(known, generation)) return;
  if (generation.hosts.empty()) generation.hosts = std::move(known.hosts);
  // The node that has replaced a lost coordinator may have seen nothing of the generation.
  if (known.last_step && !generation.last_step) {
    generation.first_step = known.first_step;
    generation.last_step = known.last_step;
    generation.numbering = known.numbering;
  }
  known = std::move(generation);
}

// A report and the lines of a history have these keys in common.
void TakeCommonKeys(const Json& json, Run& run) {
  run.job_id = Text(At(json, "job_id"));
  if (json.contains("max_restarts")) {
    const Json& settings = At(json, "settings");
    run.settings = {.max_restarts = Whole(At(json, "max_restarts")),
                    .preload = Text(At(settings, "preload")),
                    .shutdown_timeout = Real(At(settings, "shutdown_timeout"))};
    if (const Json& timeout = At(settings, "hang_timeout"); !timeout.is_null())
      run.settings.hang_timeout = timeout.is_string() ? Text(timeout) : absl::StrCat(Real(timeout));
  }
  if (v1::TimeSpent spent = ReadSpent(At(json, "time"));
      At(json, "time").is_object() && WallOf(spent) >= WallOf(run.timesheet.spent())) {
    *run.timesheet.mutable_spent() = std::move(spent);
    run.timesheet.set_shows_steps(At(json, "goodput").is_number());
    run.timesheet.set_may_hide_redoing(At(json, "redoing_is_known") == false);
  }
  for (const Json& record : ListAt(json, "hosts")) {
    Host& host = run.hosts[Text(At(record, "host"))];
    host.slurm_node = Text(At(record, "slurm_node"));
    host.failures = std::llround(Real(At(record, "failures")));
    host.evicted = At(record, "evicted") == true;
    host.reason = Text(At(record, "reason"));
  }
  if (At(json, "exit_code").is_number()) {
    run.exit_code = Whole(At(json, "exit_code"));
    run.cause = ReadCause(At(json, "cause"));
  }
}

// The first release has no times and no records of hosts. It also left the last generation without
// a cause if a signal had ended the job.
void Complete(bool has_host_records, Run& run) {
  if (run.generations.empty()) return;
  Generation& last = run.generations.rbegin()->second;
  if (last.ended_ms == 0 && !last.cause) last.cause = run.cause;
  for (const auto& [number, generation] : run.generations) {
    const std::optional<Cause>& cause = generation.cause;
    if (!has_host_records && cause && !cause->host.empty() &&
        OutcomeOf(generation) == Outcome::kFailed)
      ++run.hosts[cause->host].failures;
  }
  if (run.timesheet.has_spent()) return;
  v1::TimeSpent& spent = *run.timesheet.mutable_spent();
  for (const auto& [number, generation] : run.generations) Add(spent, generation.spent);
  spent.set_waiting_ms(std::max<int64_t>(0, run.last_ms - run.began_ms - WallOf(spent)));
}

// A node learns its run's id when a generation starts. A node that has replaced the hosting node
// writes of the generation before, and perhaps of the run's end, without that id.
class RunIds {
 public:
  // Empty if the line's run has no id, or none that is known so far.
  std::string Of(const Json& line) {
    const std::string writer = Text(At(line, "written_by"));
    const Json& generation = At(line, "generation");
    const std::pair key(Whole(At(generation, "generation")), Moment(At(generation, "started")));
    if (std::string id = Text(At(line, "run")); !id.empty()) {
      if (generation.is_object()) by_generation_[key] = id;
      return id;
    }
    if (At(line, "event") == "launch") by_writer_.erase(writer);
    if (by_generation_.contains(key)) by_writer_[writer] = by_generation_[key];
    return by_writer_[writer];
  }

 private:
  // By the generation's number and start.
  std::map<std::pair<int64_t, int64_t>, std::string> by_generation_;
  std::map<std::string, std::string> by_writer_;
};

// The lines before a run's first generation have no id yet.
Run& RunOf(const Json& line, const std::string& id, std::vector<Run>& runs) {
  const bool last_is_blank = !runs.empty() && runs.back().id.empty() && !runs.back().exit_code;
  if (const auto known = std::ranges::find(runs, id, &Run::id);
      !id.empty() && known != runs.end()) {
    // A node that has replaced the hosting node has taken its own start for a new run.
    const auto index = known - runs.begin();
    if (last_is_blank) runs.pop_back();
    return runs[index];
  }
  if (!last_is_blank || At(line, "event") == "launch") runs.emplace_back();
  runs.back().id = id;
  return runs.back();
}

absl::Status CheckVersion(const Json& json) {
  const int64_t version = Whole(At(json, "version"));
  if (version <= kNewestVersion) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the file has version ", version,
                                                 " of its format, so it needs a newer ptlaunch"));
}

absl::StatusOr<Story> ReadHistory(std::string_view text) {
  Story story;
  RunIds ids;
  for (const std::string_view raw : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const Json line = Parse(raw);
    if (absl::Status status = CheckVersion(line); !status.ok()) return status;
    if (!At(line, "event").is_string() || !line.contains("run")) {
      ++story.skipped_lines;
      continue;
    }
    Run& run = RunOf(line, ids.Of(line), story.runs);
    // A node has taken the run for ended, but other nodes have carried it on.
    if (At(line, "event") == "generation_start") {
      run.exit_code.reset();
      run.cause.reset();
    }
    NoteMoment(Moment(At(line, "at")), run);
    TakeCommonKeys(line, run);
    TakeGeneration(At(line, "generation"), run);
    if (At(line, "event") == "eviction")
      run.hosts[Text(At(line, "host"))].evicted_ms = Moment(At(line, "at"));
  }
  if (story.runs.empty()) {
    return absl::InvalidArgumentError(
        story.skipped_lines == 0 ? "the file is empty"
                                 : "the file is neither a whole report from --report, nor a "
                                   "history from --history that has a whole line");
  }
  for (Run& run : story.runs) Complete(/*has_host_records=*/true, run);
  // The user may have joined several files.
  std::ranges::stable_sort(story.runs, {}, &Run::began_ms);
  return story;
}

}  // namespace

absl::StatusOr<Story> ReadStory(std::string_view text) {
  const Json whole = Parse(text);
  if (absl::Status status = CheckVersion(whole); !status.ok()) return status;
  if (!At(whole, "generations").is_array() || !whole.contains("written_by"))
    return ReadHistory(text);
  Story story;
  Run& run = story.runs.emplace_back();
  TakeCommonKeys(whole, run);
  if (At(whole, "job_may_go_on") == true) story.early_leaver = Text(At(whole, "written_by"));
  for (const Json& generation : ListAt(whole, "generations")) TakeGeneration(generation, run);
  Complete(whole.contains("hosts"), run);
  return story;
}

}  // namespace ptlaunch::report
