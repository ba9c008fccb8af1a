#include "launcher/coordinator/membership.h"

namespace ptlaunch::coordinator {

// A member whose workers have succeeded is still needed if it serves the store, as node rank 0
// does, or if it hosts the coordinator.
bool IsNeeded(const JobState& job, const Node& node) {
  if (!job.has_workers()) return false;
  const bool hosts = node.id() == job.config.host;
  if (!node.member_rank) return hosts && job.generation->shared().host_is_spare();
  const bool done = job.generation->member(node.id()).ended && node.state.succeeded();
  return !done || node.member_rank == 0 || hosts;
}

bool EndsJobByLeaving(const JobState& job, const Node& node) {
  if (job.has_workers()) return false;
  const bool hosts = node.id() == job.config.host;
  switch (node.state.leaving().kind()) {
    case v1::Cause::BAD_SETUP:
      return node.member_rank.has_value();
    case v1::Cause::RENDEZVOUS_TIMED_OUT:
      return hosts;
    case v1::Cause::LAUNCHER_FAILED:
      return hosts || (node.member_rank && job.roster.size() <= job.config.settings.min_nodes());
    default:
      return false;
  }
}

}  // namespace ptlaunch::coordinator
