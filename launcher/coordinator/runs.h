// A job id can be used again, and each use is a run. A node that was frozen or cut off may come
// back long after its run has ended, so a coordinator must tell which run a ticket belongs to.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_RUNS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_RUNS_H_

#include <cstdint>

#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

enum class RunOrder : uint8_t { kEarlier, kSame, kLater };

// The newest generation that the node knows of, as a member or as a spare. Null if the node has
// never been part of a run.
const v1::Ticket* NewestTicket(const v1::AgentState& state);

// Whether the run of `theirs` began before or after the run of `ours`, or is the same run.
RunOrder CompareRuns(const v1::Ticket& theirs, const v1::Ticket& ours);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_RUNS_H_
