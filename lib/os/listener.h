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
  struct Options {
    int per_address = ConnectionLimit::kDefault;
    // Called once, when a caller has waited for a second because this process has no descriptor.
    std::function<void(absl::Status)> on_starved;
  };

  Listener(EventLoop& loop, Fd socket, std::function<void(Fd)> on_accept, Options options);

  int port() const;

 private:
  void Watch();
  void AcceptSome();
  void Pause(int error);

  EventLoop& loop_;
  Fd socket_;
  std::function<void(Fd)> on_accept_;
  std::function<void(absl::Status)> on_starved_;
  ConnectionLimit limit_;
  int pauses_in_a_row_ = 0;
  std::optional<ReadWatch> watch_;
  Timer pause_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_LISTENER_H_
