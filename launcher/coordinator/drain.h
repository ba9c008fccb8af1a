// Which nodes `ptlaunch drain NAME` takes out of a job.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_DRAIN_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_DRAIN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

// `name` is a hostname or a node rank. Several nodes can share a hostname, so the result may have
// more than one node. It is never empty.
absl::StatusOr<std::vector<Node*>> NodesToDrain(JobState& job, const std::string& name, bool force);

// The reply to the user, once `node` and any other named nodes have been marked.
std::string DescribeDrain(const JobState& job, const Node& node);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_DRAIN_H_
