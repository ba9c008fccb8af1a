#ifndef PTLAUNCH_LIB_OS_DOORWAY_H_
#define PTLAUNCH_LIB_OS_DOORWAY_H_

#include <functional>
#include <map>

#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "lib/os/lobby.h"

namespace ptlaunch {

// Holds accepted connections in a lobby until they send their first byte. A server behind the
// doorway thus never spends anything on a caller that only sits there.
class Doorway {
 public:
  // The first byte is still unread.
  using Handler = std::function<void(Fd connection, char first_byte)>;

  Doorway(EventLoop& loop, Lobby::Budget budget);

  void Hold(Fd connection, const Handler& handler);

 private:
  struct Silent {
    Silent(Doorway& doorway, Fd connection, Handler on_first_byte);

    Fd socket;
    Handler handler;
    ReadWatch watch;
  };

  // Returns whether the caller is still silent.
  bool Look(int fd);

  EventLoop& loop_;
  std::map<int, Silent> silent_;
  Lobby lobby_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_DOORWAY_H_
