#include "launcher/coordinator/takeover.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"

namespace ptlaunch::coordinator {

void TakeInheritance(JobState& job) {
  if (!job.config.inheritance) return;
  const v1::Succession& before = job.config.inheritance->succession;
  if (before.has_goodbye()) Inherit(job, before.goodbye().last(), before.goodbye().restarts_used());
  for (const v1::Generation& entry : job.config.inheritance->history) job.run.Ended(entry);
}

void Inherit(JobState& job, const v1::Ticket& newest, int restarts_used) {
  job.run.Inherit(newest);
  job.restarts.Inherit(restarts_used);
  if (newest.worker_store()) job.formation.UseWorkerStore();
  Seating& seating = job.formation.seating();
  seating.Reset(newest.node_count());
  if (!job.config.inheritance || newest.host_is_spare()) return;
  const v1::Succession& before = job.config.inheritance->succession;
  if (before.has_node_rank()) seating.Seat(before.node_rank(), std::nullopt, before.hostname());
}

v1::Cause LossOfFormerHost(const JobState& job) {
  if (!job.config.inheritance) return HostWasLost();
  const std::string& hostname = job.config.inheritance->succession.hostname();
  v1::Cause cause =
      MakeCause(v1::Cause::NODE_LOST,
                absl::StrCat(hostname, ", the node that hosted the coordinator, was lost"));
  cause.set_hostname(hostname);
  return cause;
}

bool HadTicketOf(const v1::Ticket& shared, const v1::AgentState& state) {
  return state.ticket().generation() == shared.generation() &&
         state.ticket().coordinator_id() == shared.coordinator_id();
}

bool HasDefected(const JobState& job, const Node& member, const v1::AgentState& state) {
  if (!member.member_rank || !job.has_workers() || member.id() == job.config.host) return false;
  const v1::Ticket& shared = job.generation->shared();
  return state.ticket().generation() >= shared.generation() && !HadTicketOf(shared, state);
}

bool UpdateSuccessors(JobState& job, absl::Duration now) {
  if (!job.embedded() || !job.run.last_started() || job.outcome) return false;
  // A successor knows only the count in the last ticket, and charges one restart on top of it.
  const bool may_restart =
      job.run.last_started()->restarts_used() < job.config.settings.max_restarts() &&
      !job.IsEndingForGood();
  return job.successors.Update(now, job.roster, may_restart, may_restart && !job.LosesHost());
}

Node* HostThatMayExit(JobState& job) {
  if (!job.successors.said_goodbye() || job.outcome) return nullptr;
  const bool is_alone = std::ranges::none_of(job.roster.nodes(), [&](const auto& entry) {
    return entry.second.stream && entry.first != job.config.host;
  });
  return is_alone ? job.roster.Find(*job.config.host) : nullptr;
}

}  // namespace ptlaunch::coordinator
