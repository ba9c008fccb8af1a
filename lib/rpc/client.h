// The agent's side of the Coordinator service. It runs over sockets that the caller connected, so
// gRPC's own name resolution, proxies and back-off play no part.
#ifndef PTLAUNCH_LIB_RPC_CLIENT_H_
#define PTLAUNCH_LIB_RPC_CLIENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/time/time.h"
#include "lib/job/credentials.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "proto/control.pb.h"
#include "proto/messages.pb.h"

namespace ptlaunch::rpc {

// One Attend stream. It belongs to the loop's thread. Destroying it, which a handler may do,
// cancels the stream and silences the handlers. Call StartRuntime() first.
class Client {
 public:
  struct Handlers {
    std::function<void(v1::Directive)> on_directive;
    std::function<void()> on_closed;
  };

  Client(EventLoop& loop, Fd connection, const Credentials& credentials, Handlers handlers);
  ~Client();

  // Replaces any state that the stream has not begun to send.
  void Send(v1::AgentState state);

 private:
  class Stream;
  std::shared_ptr<Stream> stream_;
};

// These two block. Identify() gives nothing if the peer is no coordinator.
std::optional<v1::Identity> Identify(Fd connection, const TlsFiles& tls, absl::Duration timeout);
absl::StatusOr<v1::ControlReply> Control(Fd connection, const Credentials& credentials,
                                         const v1::ControlRequest& request, absl::Duration timeout);

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_CLIENT_H_
