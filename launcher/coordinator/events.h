// What goes into a coordinator's decisions, and what comes out.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_EVENTS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_EVENTS_H_

#include <string>
#include <string_view>
#include <variant>

#include "lib/job/credentials.h"
#include "lib/job/ids.h"
#include "lib/job/timing.h"
#include "lib/rpc/shared_part.h"
#include "proto/control.pb.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

struct StreamOpened {
  StreamId stream{};
  Tokens tokens;
  // The stream is that of the hosting node's own agent.
  bool in_process = false;
};
struct StateReceived {
  StreamId stream{};
  std::string peer_address;
  v1::AgentState state;
};
struct StreamClosed {
  StreamId stream{};
};
struct Command {
  CallId call{};
  Tokens tokens;
  v1::ControlRequest request;
};
using Event = std::variant<Tick, StreamOpened, StateReceived, StreamClosed, Command>;

struct Send {
  StreamId stream{};
  rpc::SplitDirective directive;
};
struct CloseStream {
  StreamId stream{};
};
// Every Command gets exactly one.
struct Reply {
  CallId call{};
  v1::ControlReply reply;
};
struct Say {
  std::string text;
  // The agents say this themselves, so it is only for a coordinator daemon's log.
  bool log_only = false;
};
using Effect = std::variant<Send, CloseStream, Reply, Say>;

inline AgentId IdOf(const v1::AgentState& state) { return AgentId{state.node().agent_id()}; }

inline v1::Directive WaitFor(std::string_view subject, std::string_view detail,
                             bool unlimited = false) {
  v1::Directive directive;
  directive.mutable_wait()->set_subject(subject);
  directive.mutable_wait()->set_detail(detail);
  directive.mutable_wait()->set_unlimited(unlimited);
  return directive;
}

inline Send ReleaseOn(StreamId stream) {
  Send send{stream};
  send.directive.own.mutable_release();
  return send;
}

inline Send RejectOn(StreamId stream, const v1::Cause& cause) {
  Send send{stream};
  *send.directive.own.mutable_reject() = cause;
  return send;
}

inline Reply TextReply(CallId call, const std::string& text) {
  Reply reply{call};
  reply.reply.set_text(text);
  return reply;
}

inline Reply ErrorReply(CallId call, const std::string& error) {
  Reply reply{call};
  reply.reply.set_error(error);
  return reply;
}

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_EVENTS_H_
