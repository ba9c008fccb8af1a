#include "launcher/commands/report/json.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "launcher/commands/report/advice.h"
#include "lib/failure/json.h"

namespace ptlaunch::report {
namespace {

constexpr int kVersion = 1;

Json CauseAsJson(const std::optional<Cause>& cause) {
  return cause ? Json::parse(cause->json) : Json();
}

Json ResultOf(const Run& run) {
  return {{"job_id", run.job_id},
          {"outcome", NameOf(OutcomeOf(run))},
          {"exit_code", run.exit_code ? Json(*run.exit_code) : Json()},
          {"cause", CauseAsJson(run.cause)}};
}

}  // namespace

std::string RenderJson(const Analysis& analysis) {
  Json json = {{"version", kVersion}};
  json.update(ResultOf(analysis.story.runs.back()));
  json["job_may_go_on"] = analysis.story.early_leaver.has_value();
  AddTime(&analysis.total, json);
  json["between_runs"] = static_cast<double>(analysis.between_runs_ms) / 1000;
  for (const char* key : {"runs", "generations", "hosts", "losses"}) json[key] = Json::array();
  for (const Run& run : analysis.story.runs) {
    Json entry = ResultOf(run);
    entry["began"] = TimeAsJson(run.began_ms);
    entry["last_seen"] = TimeAsJson(run.last_ms);
    AddTime(&run.timesheet, entry);
    json["runs"].push_back(std::move(entry));
    for (const auto& [number, generation] : run.generations) {
      Json known = Json::parse(generation.json);
      known.update({{"run", json["runs"].size()},
                    {"outcome", NameOf(OutcomeOf(generation))},
                    {"cause", CauseAsJson(generation.cause)},
                    {"time", ToJson(generation.spent)}});
      json["generations"].push_back(std::move(known));
    }
  }
  for (const NotableHost& host : analysis.hosts) {
    json["hosts"].push_back({{"host", host.name},
                             {"slurm_node", OrNull(host.record.slurm_node)},
                             {"failures", host.record.failures},
                             {"evicted", host.record.evicted},
                             {"reason", OrNull(host.record.reason)},
                             {"losses", host.losses},
                             {"should_be_reported", host.should_be_reported()}});
  }
  for (const Loss& loss : analysis.losses) {
    const std::string kind = absl::AsciiStrToLower(v1::Cause::Kind_Name(loss.kind));
    json["losses"].push_back(
        {{"kind", loss.kind == v1::Cause::KIND_UNSPECIFIED ? Json() : Json(kind)},
         {"count", loss.count},
         {"time", ToJson(loss.spent)}});
  }
  json["advice"] = Advise(analysis);
  json["skipped_lines"] = analysis.story.skipped_lines;
  return Dump(json);
}

}  // namespace ptlaunch::report
