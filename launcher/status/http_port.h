#ifndef PTLAUNCH_LAUNCHER_STATUS_HTTP_PORT_H_
#define PTLAUNCH_LAUNCHER_STATUS_HTTP_PORT_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "lib/os/event_loop.h"
#include "lib/os/listener.h"
#include "lib/os/lobby.h"

namespace ptlaunch::control {

// Carries one HTTP request and its response over each connection, within a budget for all callers.
//
// cpp-httplib's own server gives a thread to each connection, so a few idle callers would hold up
// all others. Here a caller that is slow to write or to read costs only a seat in the lobby, and
// the library sees a request once the request's head is complete.
class HttpPort {
 public:
  using Responder = std::function<std::string(std::string_view request)>;

  HttpPort(EventLoop& loop, Fd socket, Responder respond);

  int port() const { return listener_.port(); }

 private:
  struct Connection;

  void Accept(Fd socket);
  void Respond(const std::shared_ptr<Connection>& connection);
  void Close(int fd);

  EventLoop& loop_;
  Responder respond_;
  std::map<int, std::shared_ptr<Connection>> connections_;
  // Of the responses that their callers have not taken yet.
  size_t bytes_ = 0;
  Lobby lobby_;
  Listener listener_;
};

}  // namespace ptlaunch::control

#endif  // PTLAUNCH_LAUNCHER_STATUS_HTTP_PORT_H_
