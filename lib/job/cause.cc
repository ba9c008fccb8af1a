#include "lib/job/cause.h"

#include <algorithm>
#include <csignal>
#include <vector>

#include "absl/strings/str_split.h"
#include "lib/text/text.h"

namespace ptlaunch {
namespace {

using v1::Cause;

int Weight(const Cause& cause) {
  switch (cause.kind()) {
    case Cause::NODE_LOST:
    case Cause::WORKER_NOT_STARTED:
      return 1;
    case Cause::WORKER_SIGNALLED:
      return cause.signal() == SIGABRT ? 0 : 1;
    default:
      return 0;
  }
}

int FixedExitCode(Cause::Kind kind) {
  switch (kind) {
    case Cause::NODE_LOST:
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

bool Outranks(const Cause& later, const Cause& earlier) { return Weight(later) > Weight(earlier); }

bool LooksLikeVictim(const Cause& cause) {
  // Downloads say "reset by peer" too, so the library must be named on the same line.
  const auto is_sign = [](std::string_view line) {
    return (line.contains("gloo") && line.contains(" by peer")) ||
           line.contains("remote process exited");
  };
  const std::vector<std::string_view> lines = absl::StrSplit(cause.evidence().stderr_tail(), '\n');
  return Weight(cause) == 0 && !cause.no_restart() && std::ranges::any_of(lines, is_sign);
}

bool IsFree(const Cause& cause) {
  return cause.kind() == Cause::OLD_STORE_CLIENT || cause.kind() == Cause::NODES_JOINED ||
         cause.kind() == Cause::NODE_DRAINED || cause.kind() == Cause::COORDINATOR_REPLACED;
}

}  // namespace ptlaunch
