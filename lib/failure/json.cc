#include "lib/failure/json.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/time/time.h"
#include "lib/failure/rank_ranges.h"

namespace ptlaunch {
namespace {

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json OrNull(int64_t number) { return number == 0 ? Json() : Json(number); }

Json Time(int64_t millis) {
  return millis == 0 ? Json()
                     : Json(absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromUnixMillis(millis),
                                             absl::UTCTimeZone()));
}

}  // namespace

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
  return {{"conclusion", diagnosis.conclusion()},
          {"suspects", SuspectsOf(diagnosis)},
          {"stacks", std::move(stacks)}};
}

Json ToJson(const v1::Generation& generation) {
  return {
      {"generation", generation.generation()},
      {"nodes", generation.node_count()},
      {"world_size", generation.world_size()},
      {"started", Time(generation.started_ms())},
      {"ended", Time(generation.ended_ms())},
      {"cause", generation.has_cause() ? ToJson(generation.cause()) : Json()},
      {"cost_a_restart", generation.charged()},
      {"failed_ranks", generation.failed_ranks()},
      {"stopped_ranks", generation.stopped_ranks()},
  };
}

std::string Dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace ptlaunch
