#include "lib/os/listener.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "lib/os/net.h"

namespace ptlaunch {

Listener::Listener(EventLoop& loop, Fd socket, std::function<void(Fd)> on_accept, int per_address)
    : loop_(loop),
      socket_(std::move(socket)),
      on_accept_(std::move(on_accept)),
      limit_(per_address),
      pause_(loop, [this] { Watch(); }) {
  Watch();
}

int Listener::port() const { return LocalEnd(socket_.get()).port; }

void Listener::Watch() {
  watch_.emplace(loop_, socket_.get(), [this] { AcceptSome(); });
}

void Listener::AcceptSome() {
  constexpr int kBatch = 64;  // Then the loop's other work gets a turn.
  for (int i = 0; i < kBatch; ++i) {
    Fd connection(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (connection) {
      if (limit_.Admit(connection.get())) on_accept_(std::move(connection));
      continue;
    }
    if (errno != EAGAIN) {
      // Out of descriptors, the socket would stay readable and the loop would spin.
      watch_.reset();
      pause_.Start(absl::Milliseconds(50));
    }
    return;
  }
}

}  // namespace ptlaunch
