#ifndef PTLAUNCH_LIB_OS_LISTENER_H_
#define PTLAUNCH_LIB_OS_LISTENER_H_

#include <functional>
#include <optional>

#include "lib/os/connection_limit.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"

namespace ptlaunch {

// Accepts connections on a socket from Listen(), and hands them over non-blocking.
class Listener {
 public:
  Listener(EventLoop& loop, Fd socket, std::function<void(Fd)> on_accept,
           int per_address = ConnectionLimit::kDefault);

  int port() const;

 private:
  void Watch();
  void AcceptSome();

  EventLoop& loop_;
  Fd socket_;
  std::function<void(Fd)> on_accept_;
  ConnectionLimit limit_;
  std::optional<ReadWatch> watch_;
  Timer pause_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_LISTENER_H_
