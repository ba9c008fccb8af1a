// What goes into a coordinator's decisions, and what comes out.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_EVENTS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_EVENTS_H_

#include <cstdint>
#include <string>
#include <variant>

#include "lib/job/credentials.h"
#include "lib/job/timing.h"
#include "lib/rpc/shared_part.h"
#include "proto/control.pb.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

using AgentId = uint64_t;
using StreamId = uint64_t;

struct StreamOpened {
  StreamId stream = 0;
  Tokens tokens;
};
struct StateReceived {
  StreamId stream = 0;
  std::string peer_address;
  v1::AgentState state;
};
struct StreamClosed {
  StreamId stream = 0;
};
struct Command {
  StreamId call = 0;
  Tokens tokens;
  v1::ControlRequest request;
};
using Event = std::variant<Tick, StreamOpened, StateReceived, StreamClosed, Command>;

struct Send {
  StreamId stream = 0;
  rpc::SplitDirective directive;
};
struct CloseStream {
  StreamId stream = 0;
};
// Every Command gets exactly one.
struct Reply {
  StreamId call = 0;
  v1::ControlReply reply;
};
struct Say {
  std::string text;
  // The agents say this themselves, so it is only for a standalone coordinator's log.
  bool log_only = false;
};
using Effect = std::variant<Send, CloseStream, Reply, Say>;

inline Reply ErrorReply(StreamId call, const std::string& error) {
  Reply reply{call};
  reply.reply.set_error(error);
  return reply;
}

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_EVENTS_H_
