// Finding the coordinator, or becoming it. These functions block on DNS and on the network.
#ifndef PTLAUNCH_LAUNCHER_DIAL_H_
#define PTLAUNCH_LAUNCHER_DIAL_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/job/job.h"
#include "lib/os/fd.h"
#include "proto/messages.pb.h"

namespace ptlaunch {

struct Dialled {
  // Set if this node has just taken the port, and so must start the coordinator.
  Fd listener;
  // The error is NotFound if nothing listens at the endpoint, AlreadyExists if this node should
  // host but another program has the port, and FailedPrecondition if it cannot listen at all.
  absl::StatusOr<Fd> connection;
  v1::Route route;
};

// One attempt. Who hosts is decided afresh, since a name may appear or move between attempts.
Dialled Dial(const Job& job);

// Who answers at the endpoint, if that is another machine's address and a coordinator does.
struct RemoteEndpoint {
  bool is_this_machine = false;
  std::optional<uint64_t> coordinator_id;
};
RemoteEndpoint ProbeEndpoint(const Job& job);

// gloo listens on the address of the hostname, or on loopback if that has none. This tells whether
// other machines could reach it there.
bool HostnameIsReachable(const std::string& hostname);

// The interface that has `address`, else the first that other machines could reach.
std::string InterfaceFor(const std::string& address);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_DIAL_H_
