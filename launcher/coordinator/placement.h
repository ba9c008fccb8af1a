// Turns the members of a generation into ranks and addresses.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_PLACEMENT_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_PLACEMENT_H_

#include <span>
#include <string_view>
#include <vector>

#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

// Sorts by the nodes' own node ranks if all differ. Otherwise it keeps each host's agents together
// and in their order, and sorts the hosts by their places in the scheduler's list if all have one,
// then by switch label, NVLink domain and name, node2 before node10.
void OrderNodes(std::vector<const v1::AgentState*>& members);

// Where other machines reach the node. Empty if the node is on the coordinator's machine.
std::string_view AddressFromOutside(const v1::Route& route);

// One ticket for each of the ordered members: `shared` with that member's ranks and addresses.
std::vector<v1::Ticket> MakeTickets(std::span<const v1::AgentState* const> members,
                                    const v1::Ticket& shared);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_PLACEMENT_H_
