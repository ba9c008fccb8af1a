#include "lib/os/listener.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "lib/os/net.h"
#include "lib/os/shortage.h"

namespace ptlaunch {

Listener::Listener(EventLoop& loop, Fd socket, std::function<void(Fd)> on_accept, Options options)
    : loop_(loop),
      socket_(std::move(socket)),
      on_accept_(std::move(on_accept)),
      on_starved_(std::move(options.on_starved)),
      limit_(options.per_address),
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
    if (!connection) {
      // Without a descriptor, accept4() fails before it has looked for a caller.
      if (errno != EAGAIN && i == 0) Pause(errno);
      return;
    }
    pauses_in_a_row_ = 0;
    if (limit_.Admit(connection.get())) on_accept_(std::move(connection));
  }
}

// The socket stays readable, so without a pause the loop would spin.
void Listener::Pause(int error) {
  constexpr int kPausesInASecond = 20;
  watch_.reset();
  pause_.Start(absl::Seconds(1) / kPausesInASecond);
  if (++pauses_in_a_row_ == kPausesInASecond && on_starved_)
    std::exchange(on_starved_, nullptr)(SystemError(error, "cannot accept a connection"));
}

}  // namespace ptlaunch
