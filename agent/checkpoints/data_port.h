// The port at which other agents store and fetch shares.
//
// A caller must first show the port's key, which the coordinator gives to the job's nodes alone.
// Until then the caller waits in a doorway, so a stranger gets neither a thread nor a TLS
// handshake.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_DATA_PORT_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_DATA_PORT_H_

#include <cstdint>
#include <functional>
#include <variant>

#include "agent/checkpoints/bin.h"
#include "agent/checkpoints/effects.h"
#include "lib/job/job.h"
#include "lib/os/doorway.h"
#include "lib/os/listener.h"
#include "proto/transfer.pb.h"

namespace ptlaunch::checkpoints {

class DataPort {
 public:
  struct Admitted {
    ChoreId chore{};
    Bin* bin = nullptr;
  };
  // Both are called on the loop.
  struct Handlers {
    // A message in place of Admitted is the whole answer.
    std::function<std::variant<Admitted, v1::Shipment>(const v1::Shipment&)> admit;
    std::function<void(ChoreId, Outcome)> finish;
  };

  // Its threads are never joined, so a port must live as long as the process.
  DataPort(EventLoop& loop, const Job& job, Fd socket, uint64_t key, Handlers handlers);

 private:
  void Greet(Fd caller);
  void Serve(Fd caller);

  EventLoop& loop_;
  const Job& job_;
  uint64_t key_;
  Handlers handlers_;
  Doorway doorway_;
  Listener listener_;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_DATA_PORT_H_
