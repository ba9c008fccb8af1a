// Chooses the nodes that keep copies of each member's shares.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_REPLICA_TARGETS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_REPLICA_TARGETS_H_

#include <map>
#include <vector>

#include "lib/job/ids.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

using ReplicaTargets = std::map<AgentId, std::vector<AgentId>>;

// A member's targets are on as many other hosts, which lie outside its switch and its NVLink domain
// unless one of those holds over half of the job. `members` are in the order of their ranks. A
// spare is used only if the members have too few hosts.
ReplicaTargets ChooseTargets(std::vector<const v1::Node*> members,
                             const std::vector<const v1::Node*>& spares, int replicas);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_REPLICA_TARGETS_H_
