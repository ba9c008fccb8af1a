// Finding the coordinator, or becoming it. These functions block on DNS and on the network.
#ifndef PTLAUNCH_LAUNCHER_NODE_DIAL_H_
#define PTLAUNCH_LAUNCHER_NODE_DIAL_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/node/connector.h"
#include "lib/job/job.h"
#include "lib/os/fd.h"
#include "proto/control.pb.h"
#include "proto/messages.pb.h"

namespace ptlaunch {

struct Dialled {
  // Set if this node has just taken the port, and so must start the coordinator.
  Fd listener;
  // DialFailed gives the meaning of the errors.
  absl::StatusOr<Fd> connection;
  v1::Route route;
};

// One attempt. The endpoint is resolved afresh, since a name may appear or move between attempts.
Dialled Dial(const Job& job, const node::DialAfter& dial);

// Puts the claim of this node's coordinator to whatever listens at `rival`. Returns the rival's
// place if the rival prevails, and an error if nothing answers there.
absl::StatusOr<std::optional<v1::Place>> PutClaim(const Job& job, const HostPort& rival,
                                                  v1::Claim claim);

node::ProbeFound ProbeEndpoint(const Job& job, uint64_t own_coordinator_id);

// gloo listens on the address of the hostname, or on loopback if that has none. This tells whether
// other machines could reach it there.
bool HostnameIsReachable(const std::string& hostname);

// The interface that has `address`, else the first that other machines could reach.
std::string InterfaceFor(const std::string& address);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_NODE_DIAL_H_
