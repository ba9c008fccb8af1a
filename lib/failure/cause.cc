#include "lib/failure/cause.h"

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/rank_ranges.h"
#include "lib/text/text.h"

namespace ptlaunch {
namespace {

using v1::Cause;

int FixedExitCode(Cause::Kind kind) {
  switch (kind) {
    case Cause::NODE_LOST:
    case Cause::NODE_EVICTED:
      return kExitNodeLost;
    case Cause::RENDEZVOUS_TIMED_OUT:
      return kExitRendezvousTimedOut;
    case Cause::JOIN_REFUSED:
      return kExitJoinRefused;
    case Cause::HANG:
      return kExitHang;
    case Cause::STOP_REQUESTED:
    case Cause::NODE_DRAINED:
      return kExitSignalBase + SIGTERM;
    case Cause::BAD_SETUP:
      return kExitBadSetup;
    default:
      return kExitLauncherFailed;
  }
}

}  // namespace

Cause MakeCause(Cause::Kind kind, std::string_view summary) {
  Cause cause;
  cause.set_kind(kind);
  cause.set_exit_code(FixedExitCode(kind));
  cause.set_summary(Printable(summary));
  cause.set_no_restart(kind == Cause::BAD_SETUP || kind == Cause::STOP_REQUESTED);
  return cause;
}

Cause MakeSignalCause(Cause::Kind kind, int signal, std::string_view summary) {
  Cause cause = MakeCause(kind, summary);
  cause.set_signal(signal);
  cause.set_exit_code(kExitSignalBase + signal);
  return cause;
}

Cause LauncherFailed(std::string_view hostname, std::string_view reason) {
  Cause cause = MakeCause(Cause::LAUNCHER_FAILED,
                          absl::StrCat("ptlaunch on ", hostname, " cannot go on: ", reason));
  cause.set_hostname(hostname);
  return cause;
}

Cause NodeEvicted(std::string_view hostname, std::string_view reason) {
  Cause cause = MakeCause(Cause::NODE_EVICTED, reason);
  cause.set_hostname(hostname);
  return cause;
}

void NameCulprit(Cause& cause, std::string_view event, v1::Diagnosis diagnosis) {
  const std::vector<int> suspects = SuspectsOf(diagnosis);
  cause.set_summary(absl::StrCat(Printable(event), "; ", diagnosis.conclusion()));
  cause.clear_rank();
  cause.clear_device();
  cause.set_hostname(!suspects.empty() && diagnosis.hosts_size() == 1 ? diagnosis.hosts(0) : "");
  cause.set_local_rank(diagnosis.local_rank());
  if (suspects.size() == 1 && diagnosis.finding() != v1::Diagnosis::NO_FINDING)
    cause.set_rank(suspects.front());
  ToRanges(diagnosis);
  *cause.mutable_evidence()->mutable_diagnosis() = std::move(diagnosis);
}

bool IsFree(const Cause& cause) {
  return cause.kind() == Cause::OLD_STORE_CLIENT || cause.kind() == Cause::NODES_JOINED ||
         cause.kind() == Cause::NODE_DRAINED || cause.kind() == Cause::COORDINATOR_REPLACED ||
         cause.kind() == Cause::NODE_EVICTED || cause.kind() == Cause::HOSTS_CHECKED;
}

Outcome OutcomeFor(Cause::Kind kind) {
  if (kind == Cause::NODE_SIGNALLED || kind == Cause::NODE_DRAINED || kind == Cause::STOP_REQUESTED)
    return Outcome::kCancelled;
  return IsFree(MakeCause(kind, "")) ? Outcome::kReformed : Outcome::kFailed;
}

Outcome OutcomeFor(std::optional<Cause::Kind> kind, bool has_ended) {
  if (kind) return OutcomeFor(*kind);
  return has_ended ? Outcome::kSucceeded : Outcome::kUnfinished;
}

std::string_view NameOf(Outcome outcome) {
  switch (outcome) {
    case Outcome::kSucceeded:
      return "succeeded";
    case Outcome::kFailed:
      return "failed";
    case Outcome::kCancelled:
      return "cancelled";
    case Outcome::kReformed:
      return "reformed";
    case Outcome::kUnfinished:
      return "unfinished";
  }
  std::unreachable();
}

}  // namespace ptlaunch
