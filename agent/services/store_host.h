#ifndef PTLAUNCH_AGENT_SERVICES_STORE_HOST_H_
#define PTLAUNCH_AGENT_SERVICES_STORE_HOST_H_

#include <optional>

#include "absl/status/statusor.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"
#include "lib/os/listener.h"
#include "lib/store/server.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Node rank 0's duty: a store for each generation, and the port that it is reached on.
class StoreHost {
 public:
  StoreHost(EventLoop& loop, const Rendezvous& rendezvous) : loop_(loop), rendezvous_(rendezvous) {}

  // This process listens on the coordinator's port, and can pass on the store clients that come.
  void ShareCoordinatorPort(int port) { coordinator_port_ = port; }
  void ServeFromCoordinatorPort(Fd connection);

  // Ends the former store, and returns the workers' MASTER_PORT.
  absl::StatusOr<int> Open(const v1::Directive::OpenStore& request,
                           store::Server::TroubleHandler on_trouble);
  void Close();

 private:
  EventLoop& loop_;
  const Rendezvous& rendezvous_;
  std::optional<int> coordinator_port_;
  bool on_coordinator_port_ = false;
  std::optional<store::Server> server_;
  std::optional<Listener> listener_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_SERVICES_STORE_HOST_H_
