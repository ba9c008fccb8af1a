#ifndef PTLAUNCH_AGENT_SERVICES_STORE_HOST_H_
#define PTLAUNCH_AGENT_SERVICES_STORE_HOST_H_

#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "lib/job/job.h"
#include "lib/os/doorway.h"
#include "lib/os/event_loop.h"
#include "lib/os/listener.h"
#include "lib/store/server.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Node rank 0's duty: a store for each generation, and the port that it is reached on.
class StoreHost {
 public:
  // `on_starved` is called if the store's own port cannot accept a caller; see Listener.
  StoreHost(EventLoop& loop, const Job& job, Doorway& doorway,
            std::function<void(absl::Status)> on_starved)
      : loop_(loop), job_(job), doorway_(doorway), on_starved_(std::move(on_starved)) {}

  // This process listens on the coordinator's port, and can pass on the store clients that come.
  void ShareCoordinatorPort(int port) { coordinator_port_ = port; }
  void ServeFromCoordinatorPort(Fd connection);
  // Whether the store is on the coordinator's port, and not even this node's workers have all
  // called.
  bool AwaitsWorkersOnCoordinatorPort() const {
    return on_coordinator_port_ && callers_ < job_.nproc;
  }

  // Ends the former store, and returns the workers' MASTER_PORT.
  absl::StatusOr<int> Open(const v1::Directive::OpenStore& request,
                           store::Server::TroubleHandler on_trouble);
  void Close();

 private:
  EventLoop& loop_;
  const Job& job_;
  Doorway& doorway_;
  std::function<void(absl::Status)> on_starved_;
  // Tells a caller that waited in the doorway from those of a later store.
  int64_t stores_closed_ = 0;
  std::optional<int> coordinator_port_;
  bool on_coordinator_port_ = false;
  int64_t callers_ = 0;
  std::optional<store::Server> server_;
  std::optional<Listener> listener_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_SERVICES_STORE_HOST_H_
