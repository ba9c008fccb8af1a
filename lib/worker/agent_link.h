#ifndef PTLAUNCH_LIB_WORKER_AGENT_LINK_H_
#define PTLAUNCH_LIB_WORKER_AGENT_LINK_H_

#include <string>
#include <vector>

#include "lib/topology/group.h"
#include "lib/worker/settings.h"

namespace ptlaunch::worker {

// Every member's payload, by place, through the agent and the coordinator. Each call has a
// connection of its own, so threads and forked children need no lock.
std::vector<std::string> Exchange(const Settings& settings, const topology::Group& group,
                                  std::string purpose, std::string payload);

// At most ten a second are sent. With no agent, it does nothing.
void SendHeartbeat(const Settings& settings);

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_AGENT_LINK_H_
