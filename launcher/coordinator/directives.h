// What the coordinator tells a node. A directive follows from the job's state alone, so it is
// always right to send it again, or to replace an unsent directive with a newer one.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_DIRECTIVES_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_DIRECTIVES_H_

#include "launcher/coordinator/job_state.h"
#include "lib/rpc/shared_part.h"

namespace ptlaunch::coordinator {

rpc::SplitDirective DirectiveFor(const JobState& job, const Node& node);
// Does nothing in a job that has not used checkpoints.
void AddCheckpointPlan(const JobState& job, const Node& node, v1::Directive& directive);

// A Wait that says why the next generation has not formed.
v1::Directive WhatFormingWaitsFor(const JobState& job);

// For a new node that has come while the job is ending.
v1::Directive WaitForEndOf(const JobState& job);

// For a new node that claims the static node rank of `holder`.
v1::Directive WaitForRankOf(const Node& holder);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_DIRECTIVES_H_
