#ifndef PTLAUNCH_LIB_RPC_SERVER_H_
#define PTLAUNCH_LIB_RPC_SERVER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "lib/job/credentials.h"
#include "lib/job/ids.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "lib/rpc/shared_part.h"
#include "proto/control.pb.h"
#include "proto/messages.pb.h"

namespace ptlaunch::rpc {

// The Coordinator service, over connections that others accept. Its methods are called, and its
// handlers run, on the loop's thread. It must live as long as the loop runs. Call StartRuntime()
// first.
class Server {
 public:
  struct Options {
    uint64_t coordinator_id = 0;
    std::string job_id;
    TlsFiles tls;
    bool health_checks = false;
  };
  struct Handlers {
    // Nothing is read from a stream that this closes. Otherwise the caller counts as authorised.
    std::function<void(StreamId, Tokens)> on_opened;
    std::function<void(StreamId, const std::string& peer_address, v1::AgentState)> on_state;
    // Not called for a stream that Close() ended.
    std::function<void(StreamId)> on_closed;
    // Must lead to one Reply(). The caller counts as authorised, unless this replies with an error.
    std::function<void(CallId, Tokens, v1::ControlRequest)> on_command;
  };

  Server(EventLoop& loop, Options options, Handlers handlers);
  ~Server();

  void Serve(Fd connection);

  // Replaces any directive that the stream has not begun to send.
  void Send(StreamId id, const SplitDirective& directive);
  // Ends the stream after its last directive.
  void Close(StreamId id);
  void Reply(CallId call, const v1::ControlReply& reply);

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_SERVER_H_
