#include "lib/os/doorway.h"

#include <sys/socket.h>

#include <cerrno>
#include <optional>
#include <utility>

#include "lib/os/caller.h"

namespace ptlaunch {
namespace {

struct Peeked {
  bool is_silent = false;
  // Unset if the caller is silent or has hung up.
  std::optional<char> first_byte;
};

Peeked Peek(int socket) {
  char first = 0;
  const ssize_t size = recv(socket, &first, 1, MSG_PEEK);
  if (size == 1) return {.first_byte = first};
  return {.is_silent = size < 0 && errno == EAGAIN};
}

}  // namespace

Doorway::Silent::Silent(Doorway& doorway, Fd connection, Handler on_first_byte)
    : socket(std::move(connection)),
      handler(std::move(on_first_byte)),
      watch(doorway.loop_, socket.get(), [&doorway, fd = socket.get()] { doorway.Look(fd); }) {}

Doorway::Doorway(EventLoop& loop, Lobby::Budget budget)
    : loop_(loop), lobby_(loop, budget, [this](int fd) {
        // The caller may have spoken since the loop last looked.
        if (Look(fd)) silent_.erase(fd);
      }) {}

void Doorway::Hold(Fd connection, const Handler& handler) {
  const int fd = connection.get();
  const Peeked peeked = Peek(fd);
  if (peeked.first_byte) return handler(std::move(connection), *peeked.first_byte);
  if (!peeked.is_silent) return;
  silent_.try_emplace(fd, *this, std::move(connection), handler);
  lobby_.Enter(fd, CallerOf(fd).Source());
}

bool Doorway::Look(int fd) {
  const Peeked peeked = Peek(fd);
  if (peeked.is_silent) return true;
  Fd socket = std::move(silent_.at(fd).socket);
  const Handler handler = std::move(silent_.at(fd).handler);
  silent_.erase(fd);
  lobby_.Leave(fd);
  if (peeked.first_byte) handler(std::move(socket), *peeked.first_byte);
  return false;
}

}  // namespace ptlaunch
