// Decides which nodes must give up their ranks, and whether the job can go on without them.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_EVICTION_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_EVICTION_H_

#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

// Whether a node that the job trusts is waiting for ranks.
bool HasTrustedSpare(const JobState& job);

// Enters into the ledger what the node has just said of itself. Returns a reason to stop the
// generation, if a worker has asked for another node and can have one.
std::optional<v1::Cause> TakeComplaints(JobState& job, const Node& node);

// An unfit node leaves in any case. But a check that fails on most nodes shows a typing mistake, or
// an outage that all share. So the hosts are blamed only while at least as many nodes are fit. Do
// not call it while the members' checks are still running.
void JudgeUnfitNodes(JobState& job);

// The sick nodes that must be told to leave now. `reporter` has just sent its state, and may be
// null.
std::vector<Node*> NodesToDismiss(JobState& job, Node* reporter);

// Enters into the ledger who has lost or gained ranks, and seats the members. Call it as a
// generation starts.
void NoteSwaps(JobState& job);

// For a closed job that is short of nodes: how long a missing node may take to come. Unset if the
// job is not short, or must wait for as long as the nodes themselves do.
std::optional<absl::Duration> PatienceForNodes(const JobState& job);
// Why such a job ends.
v1::Cause TooFewNodes(const JobState& job);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_EVICTION_H_
