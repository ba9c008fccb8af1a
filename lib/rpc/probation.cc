#include "lib/rpc/probation.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "lib/os/caller.h"
#include "lib/os/net.h"
#include "lib/os/shortage.h"

namespace ptlaunch::rpc {
namespace {

// HTTP/2 lets a member send 64 KiB of its first message unasked, after its TLS handshake and
// tokens.
constexpr uint64_t kMostBytes = 96 << 10;
constexpr absl::Duration kInspectionInterval = absl::Milliseconds(4);
// TCP_ESTABLISHED, whose header clashes with the header that has tcpi_bytes_received.
constexpr int kEstablished = 1;

}  // namespace

Probation::Probation(EventLoop& loop)
    : lobby_(loop,
             {.seats = std::clamp<int64_t>(OpenFileLimit() / 32, 4, 512),
              .patience = absl::Seconds(30)},
             [this](int fd) { Fail(fd); }),
      inspection_(loop, [this] { Inspect(); }) {}

bool Probation::Begin(int socket) {
  Connection connection{Fd(fcntl(socket, F_DUPFD_CLOEXEC, 0)), PeerEnd(socket).ToString()};
  const int fd = connection.socket.get();
  if (!connection.socket) return false;
  if (const auto earlier = by_peer_.find(connection.peer); earlier != by_peer_.end())
    Fail(earlier->second);
  if (connections_.empty()) inspection_.Start(kInspectionInterval);
  by_peer_[connection.peer] = fd;
  connections_[fd] = std::move(connection);
  lobby_.Enter(fd, CallerOf(fd).Source());
  return connections_.contains(fd);
}

void Probation::Pass(const std::string& peer) {
  if (const auto found = by_peer_.find(peer); found != by_peer_.end()) Forget(found->second);
}

void Probation::Inspect() {
  std::vector<int> failed;
  for (const auto& [fd, connection] : connections_) {
    tcp_info info{};
    socklen_t size = sizeof(info);
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
        (info.tcpi_state != kEstablished || info.tcpi_bytes_received > kMostBytes))
      failed.push_back(fd);
  }
  for (const int fd : failed) Fail(fd);
  // While a large job starts, the lobby is full, and the inspections must not take much of the
  // loop.
  const absl::Duration pause = absl::Microseconds(20) * std::ssize(connections_);
  if (!connections_.empty()) inspection_.Start(std::max(kInspectionInterval, pause));
}

// gRPC then finds the connection closed, and frees what it holds for the connection.
void Probation::Fail(int fd) {
  // After an orderly close, both kernels would keep the socket and its data until the caller
  // agreed.
  const linger reset{.l_onoff = 1};
  setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
  shutdown(fd, SHUT_RDWR);
  Forget(fd);
}

void Probation::Forget(int fd) {
  lobby_.Leave(fd);
  by_peer_.erase(connections_.extract(fd).mapped().peer);
}

}  // namespace ptlaunch::rpc
