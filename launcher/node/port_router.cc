#include "launcher/node/port_router.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

namespace ptlaunch {

PortRouter::Caller::Caller(PortRouter& router, Fd connection)
    : socket(std::move(connection)),
      first_byte(router.loop_, socket.get(), [&router, fd = socket.get()] { router.Route(fd); }),
      deadline(router.loop_, [&router, fd = socket.get()] { router.callers_.erase(fd); }) {
  deadline.Start(absl::Seconds(60));
}

PortRouter::PortRouter(EventLoop& loop, Fd socket, Handler grpc, Handler store)
    : loop_(loop),
      grpc_(std::move(grpc)),
      store_(std::move(store)),
      listener_(loop, std::move(socket), [this](Fd connection) {
        const int fd = connection.get();
        callers_.try_emplace(fd, *this, std::move(connection));
      }) {}

void PortRouter::Route(int fd) {
  char first = 0;
  const ssize_t size = recv(fd, &first, 1, MSG_PEEK);
  if (size < 0 && errno == EAGAIN) return;
  Fd socket = std::move(callers_.at(fd).socket);
  callers_.erase(fd);
  // HTTP/2 opens with "PRI * HTTP/2.0", and TLS with 0x16. A store client opens with a lower
  // opcode.
  if (size == 1) (first == 'P' || first == 0x16 ? grpc_ : store_)(std::move(socket));
}

}  // namespace ptlaunch
