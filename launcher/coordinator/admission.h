// Whether a node that the coordinator does not know may join a job.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_ADMISSION_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_ADMISSION_H_

#include <optional>
#include <string>
#include <variant>

#include "launcher/coordinator/job_state.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

// Whether a ptlaunch could have sent this state. No other code may rely on what a peer says.
bool IsWellFormed(const v1::AgentState& state);

// Why a new node cannot belong to the job, whoever else has joined, in the words of its flags.
std::optional<std::string> FindObjection(const v1::Settings& job, const v1::AgentState& newcomer);

namespace admission {

struct Accept {};
// The node wants to exit, and the job has no need of it.
struct Release {};
// The node's own run is over, for this reason.
struct Reject {
  v1::Cause cause;
};
// The node's flags do not fit the job.
struct Refuse {
  std::string reason;
};
// The job is ending, and the node most likely belongs to the next job of a batch script.
struct WaitForNextJob {};
// Another node holds the static node rank. The new node may be a duplicate, or the replacement of a
// holder that died in silence. The holder's answer to a probe tells which.
struct Challenge {
  AgentId holder{};
};
using Decision = std::variant<Accept, Release, Reject, Refuse, WaitForNextJob, Challenge>;

Decision Decide(const JobState& job, const v1::AgentState& state);

}  // namespace admission

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_ADMISSION_H_
