#include "agent/core/outage.h"

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {

using v1::Cause;

std::optional<Cause> Outage::CauseToLeave(absl::Duration now) const {
  const Timeouts& timeouts = config.timeouts;
  const absl::Duration away = link.SinceUp(now);
  const bool has_daemon = config.uses_daemon;
  const bool is_member = generation != nullptr;
  const bool was_stopped = is_member && generation->stop_cause();
  const std::optional<Cause> failure = is_member ? generation->KnownFailure() : std::nullopt;
  // A daemon gets a lease to come back, so that all nodes get the same verdict from it. A refused
  // connection shows that an embedded coordinator has died, and with it its node's workers.
  const bool needs_restart =
      has_daemon
          ? failure && failure->kind() != Cause::NODE_SIGNALLED && away >= timeouts.lease
          : link.problem().refused || was_stopped || (is_member && generation->has_failure());
  // In a closed job, no new node can take a dead coordinator's place.
  const bool may_restart =
      may_fail_over || (!(was_stopped && generation->stop_cause()->no_restart()) &&
                        restarts_used < config.settings.max_restarts() &&
                        !(config.is_closed && link.problem().refused));
  const bool timed_out = away >= timeouts.coordinator_away;
  if ((may_restart || !needs_restart) && !timed_out) return std::nullopt;
  const Cause lost = MakeCause(
      Cause::NODE_LOST,
      absl::StrCat(
          has_daemon ? "" : "the node that hosts ", "the coordinator at ", place, " was lost",
          timed_out ? " and did not come back within " + InSeconds(timeouts.coordinator_away) : "",
          ": ", link.problem().reason));
  // A failure that the coordinator never confirmed may be a mere result of the hosting node's
  // death.
  return was_stopped || (has_daemon && needs_restart) ? failure.value_or(lost) : lost;
}

std::string Outage::Notice() const {
  return Printable(
      absl::StrCat("lost contact with the coordinator at ", place, " (", link.problem().reason,
                   "); waiting up to ", InSeconds(config.timeouts.coordinator_away), " for it",
                   !may_fail_over          ? ""
                   : successor_needs_proof ? "; no node may take over while it is only silent, "
                                             "since half of the job's nodes could run the job"
                                           : " or its successor"));
}

}  // namespace ptlaunch::agent
