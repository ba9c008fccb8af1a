#ifndef PTLAUNCH_LIB_RPC_PROBATION_H_
#define PTLAUNCH_LIB_RPC_PROBATION_H_

#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "lib/os/lobby.h"

namespace ptlaunch::rpc {

// Watches the gRPC connections on which no call has been authorised yet, and ends those that stay
// too long or send too much.
//
// A token comes with a call, so gRPC must serve a connection before anyone knows whose it is.
// gRPC's memory quota is for all connections together, and a server that reaches the quota cancels
// streams of members and strangers alike. So strangers must be stopped well before that.
class Probation {
 public:
  explicit Probation(EventLoop& loop);

  // Call it before gRPC gets the socket. Returns false if the caller must be refused.
  bool Begin(int socket);
  // `peer` is the caller's HostPort, as text.
  void Pass(const std::string& peer);

 private:
  struct Connection {
    // A duplicate, because gRPC may close its own descriptor at any moment.
    Fd socket;
    std::string peer;
  };

  void Inspect();
  void Fail(int fd);
  void Forget(int fd);

  std::map<int, Connection> connections_;
  absl::flat_hash_map<std::string, int> by_peer_;
  Lobby lobby_;
  Timer inspection_;
};

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_PROBATION_H_
