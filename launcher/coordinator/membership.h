// What the departure of one node means for the job.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_MEMBERSHIP_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_MEMBERSHIP_H_

#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

// Whether the present generation cannot end well without the node.
bool IsNeeded(const JobState& job, const Node& node);

// Whether the node, which is leaving between generations, keeps the job from ever starting again.
bool EndsJobByLeaving(const JobState& job, const Node& node);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_MEMBERSHIP_H_
