#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_H_

#include <functional>
#include <string>

#include "launcher/coordinator/coordinator_core.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "lib/rpc/server.h"

namespace ptlaunch::coordinator {

// Connects a CoordinatorCore to gRPC and the clock.
class Coordinator {
 public:
  Coordinator(EventLoop& loop, const Config& config, std::function<void(std::string)> say);

  void Serve(Fd connection);

 private:
  void Handle(const Event& event);

  CoordinatorCore core_;
  std::function<void(std::string)> say_;
  rpc::Server server_;
  Timer tick_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_H_
