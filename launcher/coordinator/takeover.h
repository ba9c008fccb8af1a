// How a job passes from one coordinator to the next. Recovery waits for the members of a generation
// that was left running, and Successors names the nodes that may take over.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_TAKEOVER_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_TAKEOVER_H_

#include "absl/time/time.h"
#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

// Gives a successor's job what the successor's own node knows. For any other job it does nothing.
void TakeInheritance(JobState& job);
// Carries on the run of an earlier coordinator, whose last generation has the ticket `newest`.
void Inherit(JobState& job, const v1::Ticket& newest, int restarts_used);
// Why an embedded coordinator stops the generation that it inherits.
v1::Cause LossOfFormerHost(const JobState& job);

// Whether the node was a member of the generation that has the ticket `shared`.
bool HadTicketOf(const v1::Ticket& shared, const v1::AgentState& state);
// Whether `state` shows that this member has since run under another coordinator.
bool HasDefected(const JobState& job, const Node& member, const v1::AgentState& state);

// Returns whether the nodes must be told of a change in the succession.
bool UpdateSuccessors(JobState& job, absl::Duration now);
// After its goodbye, the hosting node may exit once the other nodes have hung up. Null until then.
Node* HostThatMayExit(JobState& job);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_TAKEOVER_H_
