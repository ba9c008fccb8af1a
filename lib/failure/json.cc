#include "lib/failure/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/time/time.h"
#include "lib/failure/cause.h"
#include "lib/failure/diagnosis.h"
#include "lib/failure/rank_ranges.h"
#include "lib/job/checkpoint_text.h"
#include "lib/job/timesheet.h"

namespace ptlaunch {
namespace {

Json AsSeconds(int64_t millis) { return static_cast<double>(millis) / 1000; }

Json ToJson(const v1::StepMark& mark) {
  return {{"step", mark.step()}, {"time", TimeAsJson(mark.time_ms())}};
}

Outcome OutcomeOf(const v1::Generation& generation) {
  return OutcomeFor(
      generation.has_cause() ? std::optional(generation.cause().kind()) : std::nullopt,
      generation.ended_ms() != 0);
}

// JSON has no numbers for these, and null would hide that a loss has diverged.
Json NumberOrText(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

std::string_view GroundOf(const v1::HostRecord& evicted) {
  switch (evicted.standing()) {
    case v1::HostRecord::SICK:
      return "sick";
    case v1::HostRecord::STRUCK_OUT:
      return "strikes";
    case v1::HostRecord::ACCUSED:
      return "accused";
    default:
      return "doubt";
  }
}

Json ToJson(const v1::GroupPosition& group) {
  Json parts = Json::array();
  for (const v1::GroupPosition::Part& part : group.parts()) {
    parts.push_back({{"ranks", RanksOf(part.ranks())},
                     {"number", part.unknown() ? Json() : Json(part.number())},
                     {"kind", OrNull(part.kind())},
                     {"waiting", part.waiting()}});
  }
  return {{"name", group.name()}, {"positions", std::move(parts)}};
}

}  // namespace

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json OrNull(int64_t number) { return number == 0 ? Json() : Json(number); }

Json TimeAsJson(int64_t unix_millis) {
  if (unix_millis == 0) return {};
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromUnixMillis(unix_millis),
                          absl::UTCTimeZone());
}

Json ToJson(const v1::TimeSpent& spent) {
  Json json = {{"wall", AsSeconds(WallOf(spent))}};
  for (const TimePart& part : TimeParts()) json[part.name] = AsSeconds(part.Of(spent));
  return json;
}

void AddTime(const v1::Timesheet* sheet, Json& json) {
  const std::optional<double> goodput = sheet != nullptr ? GoodputOf(*sheet) : std::nullopt;
  json["time"] = sheet != nullptr ? ToJson(sheet->spent()) : Json();
  json["goodput"] = goodput ? Json(*goodput) : Json();
  json["redoing_is_known"] = goodput ? Json(!sheet->may_hide_redoing()) : Json();
}

Json ToJson(const v1::Cause& cause) {
  const v1::Evidence& evidence = cause.evidence();
  return {
      {"kind", absl::AsciiStrToLower(v1::Cause::Kind_Name(cause.kind()))},
      {"summary", cause.summary()},
      {"exit_code", cause.exit_code()},
      {"signal", OrNull(cause.signal())},
      {"rank", cause.has_rank() ? Json(cause.rank()) : Json()},
      {"local_rank", cause.has_rank() ? Json(cause.local_rank()) : Json()},
      {"host", OrNull(cause.hostname())},
      {"device", OrNull(cause.device())},
      {"error", OrNull(evidence.error_message())},
      {"traceback", OrNull(evidence.traceback())},
      {"stderr_tail", OrNull(evidence.stderr_tail())},
      {"log_folder", OrNull(evidence.log_folder())},
      {"oom_kills", evidence.oom_kills()},
      {"memory_limit", OrNull(evidence.memory_limit())},
      {"witness", OrNull(evidence.witness())},
      {"hang", evidence.has_diagnosis() ? ToJson(evidence.diagnosis()) : Json()},
  };
}

Json ToJson(const v1::Diagnosis& diagnosis) {
  Json stacks = Json::array();
  for (const v1::Stack& stack : diagnosis.stacks()) {
    stacks.push_back(
        {{"ranks", RanksOf(stack)},
         {"host", stack.hostname()},
         {"condition", absl::AsciiStrToLower(v1::Stack::Condition_Name(stack.condition()))},
         {"frames", std::vector(stack.frames().begin(), stack.frames().end())}});
  }
  Json groups = Json::array();
  for (const v1::GroupPosition& group : diagnosis.groups()) groups.push_back(ToJson(group));
  return {{"conclusion", diagnosis.conclusion()},
          {"verdict", OrNull(NameOf(diagnosis.finding()))},
          {"collective", OrNull(diagnosis.collective())},
          {"suspects", SuspectsOf(diagnosis)},
          {"hosts", std::vector(diagnosis.hosts().begin(), diagnosis.hosts().end())},
          {"groups", std::move(groups)},
          {"stacks", std::move(stacks)}};
}

Json ToJson(const v1::Generation& generation) {
  Json json = {
      {"generation", generation.generation()},
      {"nodes", generation.node_count()},
      {"world_size", generation.world_size()},
      {"started", TimeAsJson(generation.started_ms())},
      {"ended", TimeAsJson(generation.ended_ms())},
      {"stopped", TimeAsJson(generation.stopped_ms())},
      {"outcome", NameOf(OutcomeOf(generation))},
      {"cause", generation.has_cause() ? ToJson(generation.cause()) : Json()},
      {"cost_a_restart", generation.charged()},
      {"failed_ranks", generation.failed_ranks()},
      {"stopped_ranks", generation.stopped_ranks()},
      {"first_step", generation.has_first_step() ? ToJson(generation.first_step()) : Json()},
      {"last_step", generation.has_last_step() ? ToJson(generation.last_step()) : Json()},
      {"steps_numbered",
       generation.numbering() == v1::UNNUMBERED
           ? Json()
           : Json(absl::AsciiStrToLower(v1::Numbering_Name(generation.numbering())))},
      {"saves", generation.saves()},
      {"time", generation.has_spent() ? ToJson(generation.spent()) : Json()},
  };
  json["hosts"] = generation.hosts().empty() ? Json() : Json::array();
  for (const std::string& host : generation.hosts()) json["hosts"].push_back(OrNull(host));
  AddTraining(generation.has_pace() ? &generation.pace() : nullptr, generation.stragglers(), json);
  json["checkpoints"] = ToJson(generation.has_checkpoints() ? &generation.checkpoints() : nullptr);
  return json;
}

Json ToJson(const v1::CheckpointSummary* summary) {
  if (summary == nullptr) return {};
  const bool restored = summary->has_restore();
  return {{"safe_step", summary->has_safe_step() ? Json(summary->safe_step()) : Json()},
          {"disk_step", summary->has_disk_step() ? Json(summary->disk_step()) : Json()},
          {"restored_step", restored ? Json(summary->restore().checkpoint().step()) : Json()},
          {"restored_from", restored ? Json(SourceOf(summary->restore())) : Json()},
          {"waited", AsSeconds(summary->waited_ms())}};
}

Json ToJson(const google::protobuf::RepeatedPtrField<v1::HostRecord>& records) {
  Json hosts = Json::array();
  for (const v1::HostRecord& record : records) {
    hosts.push_back({{"host", record.host()},
                     {"slurm_node", OrNull(record.slurm_node())},
                     {"failures", record.failures()},
                     {"evicted", record.evicted()},
                     {"reason", OrNull(record.reason())}});
  }
  return hosts;
}

std::string FormatEvent(const JobEvent& event, const std::string& job_id, int64_t unix_millis) {
  using enum JobEvent::Kind;
  const v1::Cause& cause = event.cause ? *event.cause : v1::Cause::default_instance();
  const bool is_blamed =
      cause.kind() != v1::Cause::NODE_SIGNALLED && cause.kind() != v1::Cause::NODE_DRAINED;
  const Json json = {
      {"version", 1},
      {"event", event.kind == kRestart    ? "restart"
                : event.kind == kEviction ? "eviction"
                                          : "end"},
      {"time", TimeAsJson(unix_millis)},
      {"job_id", job_id},
      {"summary", event.summary},
      {"generation", OrNull(event.generation)},
      {"restarts_used", event.restarts_used},
      {"host", OrNull(event.kind == kEviction ? event.evicted.host()
                      : is_blamed             ? cause.hostname()
                                              : "")},
      {"slurm_node", OrNull(event.evicted.slurm_node())},
      {"reason", OrNull(event.evicted.reason())},
      {"ground", event.kind == kEviction ? Json(GroundOf(event.evicted)) : Json()},
      {"exit_code", event.kind == kEnd ? Json(cause.exit_code()) : Json()},
      {"cause", event.cause ? ToJson(cause) : Json()},
      {"hosts", ToJson(event.ledger.records())},
  };
  return DumpLine(json);
}

void AddTraining(const v1::Pace* pace,
                 const google::protobuf::RepeatedPtrField<v1::Straggler>& stragglers, Json& json) {
  const v1::Pace& known = pace != nullptr ? *pace : v1::Pace::default_instance();
  json["step"] = pace != nullptr ? Json(known.step()) : Json();
  json["steps_per_second"] = known.steps_per_second() > 0 ? Json(known.steps_per_second()) : Json();
  json["numbers"] = Json::object();
  for (const v1::Number& number : known.numbers())
    json["numbers"][number.name()] = NumberOrText(number.value());
  json["stragglers"] = Json::array();
  for (const v1::Straggler& straggler : stragglers) {
    json["stragglers"].push_back(
        {{"rank", straggler.rank()}, {"host", straggler.hostname()}, {"lag", straggler.lag()}});
  }
}

std::string DumpLine(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

std::string Dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace ptlaunch
