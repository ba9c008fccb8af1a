#include "agent/logs/final_files.h"

#include <ctime>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <system_error>

#include "agent/logs/error_file.h"
#include "agent/logs/settings_json.h"
#include "lib/failure/json.h"
#include "lib/os/fd.h"

namespace ptlaunch::agent {
namespace {

constexpr int kReportVersion = 1;

std::string FormatReport(const Job& job, const Ending& ending) {
  Json generations = Json::array();
  for (const v1::Generation& entry : ending.history) generations.push_back(ToJson(entry));
  Json report = {
      {"version", kReportVersion},
      {"job_id", job.rendezvous.job_id},
      {"written_by", job.hostname},
      {"exit_code", ending.cause ? ending.cause->exit_code() : 0},
      {"cause", ending.cause ? ToJson(*ending.cause) : Json()},
      {"job_may_go_on", ending.may_go_on},
      {"restarts_used", ending.history.empty() ? 0 : ending.history.back().restarts_used()},
  };
  AddSettings(job, report);
  AddTime(ending.timesheet ? &*ending.timesheet : nullptr, report);
  report["generations"] = std::move(generations);
  report["hosts"] = ToJson(ending.ledger.records());
  // A generation that fails at its start has no figures, so the last that has some stands for the
  // job.
  const v1::Generation* trained = &v1::Generation::default_instance();
  for (const v1::Generation& entry : ending.history) {
    if (entry.has_pace() || !entry.stragglers().empty()) trained = &entry;
  }
  AddTraining(trained->has_pace() ? &trained->pace() : nullptr, trained->stragglers(), report);
  return Dump(report);
}

// Kubernetes keeps only the last 4096 bytes, which would lose the line that names the cause.
std::string FitTerminationLog(const std::string& message) {
  constexpr size_t kHalf = 2000;
  if (message.size() <= 2 * kHalf) return message;
  return message.substr(0, kHalf) + "\n  ...\n" + message.substr(message.size() - kHalf);
}

}  // namespace

absl::Status WriteFinalFiles(const Job& job, const Ending& ending) {
  const Logging& logging = job.logging;
  absl::Status status;
  // Nodes may share the file. A node that was cut off must not replace the job's own result.
  std::error_code ignored;
  const bool is_written = ending.may_go_on && !ending.is_fresh &&
                          std::filesystem::is_regular_file(
                              std::filesystem::symlink_status(logging.report_file, ignored));
  if (!logging.report_file.empty() && !is_written)
    status = ReplaceFile(logging.report_file, FormatReport(job, ending));
  if (!ending.cause) return status;
  if (!logging.error_file.empty())
    status.Update(
        WriteFile(logging.error_file, FormatErrorFile(*ending.cause, std::time(nullptr))));
  if (!logging.termination_log.empty())
    status.Update(WriteFile(logging.termination_log, FitTerminationLog(ending.message)));
  return status;
}

}  // namespace ptlaunch::agent
