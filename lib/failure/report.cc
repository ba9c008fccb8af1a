#include "lib/failure/report.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "lib/failure/cause.h"
#include "lib/failure/rank_ranges.h"
#include "lib/failure/stacks.h"
#include "lib/failure/symptoms.h"
#include "lib/os/signals.h"
#include "lib/text/text.h"

namespace ptlaunch {
namespace {

using v1::Cause;

std::string Quote(std::string_view text, int most_lines) {
  const std::vector<std::string_view> lines =
      absl::StrSplit(absl::StripTrailingAsciiWhitespace(text), '\n');
  std::string quoted;
  for (std::string_view line :
       lines | std::views::drop(std::max<int64_t>(0, std::ssize(lines) - most_lines))) {
    // Of a progress bar's updates, keep the last.
    line = absl::StripTrailingAsciiWhitespace(line);
    absl::StrAppend(&quoted, "\n  | ", Printable(line.substr(line.rfind('\r') + 1)));
  }
  return quoted;
}

std::string DescribeEvidence(const Cause& cause) {
  const v1::Evidence& evidence = cause.evidence();
  std::string text;
  if (evidence.oom_kills() > 0) {
    text =
        absl::StrCat(". Out of memory: the kernel killed ", Count(evidence.oom_kills(), "process"),
                     " in this node's cgroup",
                     evidence.memory_limit() > 0
                         ? absl::StrCat(", whose limit is ", evidence.memory_limit() >> 20, " MiB")
                         : "");
  }
  if (evidence.has_diagnosis()) {
    absl::StrAppend(&text, ". Stacks, innermost first:",
                    DescribeStacks(evidence.diagnosis(), kFramesInMessage));
    if (evidence.witness().empty()) return text;
    absl::StrAppend(&text, "\n  As a result, ", Printable(evidence.witness()));
  }
  if (!evidence.traceback().empty()) {
    absl::StrAppend(&text, ". Its traceback:", Quote(evidence.traceback(), 60));
  } else if (!evidence.error_message().empty()) {
    absl::StrAppend(&text, ". Its error:", Quote(evidence.error_message(), 20));
  } else if (!absl::StripAsciiWhitespace(evidence.stderr_tail()).empty()) {
    absl::StrAppend(&text, ". Its last output:",
                    Quote(evidence.stderr_tail(),
                          evidence.stderr_tail().contains("Traceback (most") ? 60 : 20));
  }
  if (!evidence.log_folder().empty()) {
    absl::StrAppend(&text, "\n  Its logs: ",
                    evidence.witness().empty() && !cause.hostname().empty()
                        ? Printable(cause.hostname()) + ":"
                        : "",
                    Printable(evidence.log_folder()));
  }
  return text;
}

std::string Who(int rank, int local_rank, int pid, std::string_view hostname,
                std::string_view device) {
  return absl::StrCat("rank ", rank, " (", hostname, device.empty() ? "" : ", ", device,
                      ", local rank ", local_rank, pid > 0 ? absl::StrCat(", pid ", pid) : "", ")");
}

}  // namespace

Cause CauseOf(const WorkerExited& exited, int rank, const std::string& hostname,
              const std::string& device) {
  const std::string who = Who(rank, exited.local_rank, exited.pid, hostname, device);
  Cause cause;
  if (exited.signal != 0) {
    cause = MakeSignalCause(Cause::WORKER_SIGNALLED, exited.signal,
                            absl::StrCat(who, " was killed by ", SignalName(exited.signal)));
  } else {
    cause = exited.start_error.empty()
                ? MakeCause(Cause::WORKER_EXITED,
                            absl::StrCat(who, " exited with code ", exited.exit_code))
                : MakeCause(Cause::WORKER_NOT_STARTED,
                            absl::StrCat(who, " could not start: ", exited.start_error));
    cause.set_exit_code(exited.exit_code);
  }
  cause.set_hostname(hostname);
  cause.set_rank(rank);
  cause.set_device(device);
  cause.set_local_rank(exited.local_rank);
  cause.set_symptom(exited.symptom);
  return cause;
}

Cause CauseOfRaising(const std::string& traceback, int rank, int local_rank,
                     const std::string& hostname, const std::string& device) {
  // Python exits with 1 after an error that the script does not catch.
  Cause cause = CauseOf({.local_rank = local_rank, .exit_code = 1}, rank, hostname, device);
  cause.set_summary(Printable(absl::StrCat(Who(rank, local_rank, /*pid=*/0, hostname, device),
                                           " raised an error, and its peers failed before it had "
                                           "exited")));
  cause.mutable_evidence()->set_traceback(traceback);
  cause.mutable_evidence()->set_error_message(ErrorLine(traceback));
  return cause;
}

std::string When(int64_t unix_millis) {
  return unix_millis == 0 ? "" : absl::StrCat(" [", LocalTime(unix_millis), "]");
}

std::string DescribeCause(const Cause& cause) {
  return Printable(cause.summary()) + DescribeEvidence(cause);
}

std::string DescribeRestart(const v1::Generation& ended, int max_restarts, int64_t unix_millis) {
  return absl::StrCat("restarting the job (",
                      ended.charged()
                          ? absl::StrCat("restart ", ended.restarts_used(), " of ", max_restarts)
                          : "not counted as a restart",
                      "): ", Printable(ended.cause().summary()), When(unix_millis),
                      DescribeEvidence(ended.cause()));
}

std::string ExcludeOption(std::span<const v1::HostRecord> hosts) {
  std::vector<std::string_view> names;
  bool under_slurm = false;
  for (const v1::HostRecord& host : hosts) {
    under_slurm |= !host.slurm_node().empty();
    names.emplace_back(host.slurm_node().empty() ? host.host() : host.slurm_node());
  }
  return under_slurm ? "sbatch --exclude=" + absl::StrJoin(names, ",")
                     : "--exclude " + absl::StrJoin(names, "@");
}

std::string DescribeHosts(const v1::Ledger& ledger) {
  std::vector<std::string> counts;
  std::vector<v1::HostRecord> excluded;
  bool is_untried = false;
  for (const v1::HostRecord& record : ledger.records()) {
    const bool is_bad = record.evicted() || record.standing() != v1::HostRecord::TRUSTED;
    if (record.failures() == 0 && !is_bad) continue;
    counts.push_back(
        record.failures() == 0
            ? absl::StrCat(record.host(), record.evicted() ? ": evicted" : ": found bad")
            : absl::StrCat(record.host(), ": ", record.failures(),
                           record.evicted() ? " (evicted)" : ""));
    if (is_bad) excluded.push_back(record);
    // Only a swap can show that the failure stays with the host, and does not follow its ranks.
    is_untried |= record.standing() == v1::HostRecord::STRUCK_OUT && !record.evicted();
  }
  if (counts.empty()) return "";
  std::string text = "failures by host: " + absl::StrJoin(counts, ", ");
  if (!excluded.empty()) {
    absl::StrAppend(&text, is_untried ? "; unless the fault is in the script, " : "; ",
                    "submit the next job with ", ExcludeOption(excluded));
  }
  return Printable(text);
}

std::string DescribeEnd(const Cause& cause, const v1::Generation& last, int64_t unix_millis) {
  std::string text = Printable(cause.summary());
  switch (cause.kind()) {
    case Cause::RENDEZVOUS_TIMED_OUT:
      return text + When(unix_millis);
    case Cause::JOIN_REFUSED:
    case Cause::BAD_SETUP:
      return text;
    case Cause::NODE_SIGNALLED:
    case Cause::NODE_DRAINED:
    case Cause::STOP_REQUESTED:
      text.insert(0, "stopped: ");
      break;
    default:
      text.insert(0, "job failed: ");
  }
  if (cause.has_rank() && cause.no_restart()) text += ", which --no-restart-codes lists";
  // A culprit that a diagnosis names has not failed: it is among the ranks that were stopped.
  const bool culprit_failed = cause.has_rank() && !cause.evidence().has_diagnosis();
  // A cause with a rank and no host is one of many that were alike, and its summary counts them.
  const bool has_victims = !cause.has_rank() || !cause.hostname().empty();
  if (const int victims = last.failed_ranks() - (culprit_failed ? 1 : 0);
      victims > 0 && has_victims) {
    absl::StrAppend(
        &text, "; ", Count(victims, "rank"),
        cause.evidence().has_diagnosis() ? " failed while waiting" : " failed after it");
  }
  if (const int stopped_ranks = last.stopped_ranks(); stopped_ranks > 0) {
    absl::StrAppend(&text, "; ", Count(stopped_ranks, culprit_failed ? "other rank" : "rank"),
                    stopped_ranks == 1 ? " was stopped" : " were stopped");
  }
  return text + When(unix_millis) + DescribeEvidence(cause);
}

}  // namespace ptlaunch
