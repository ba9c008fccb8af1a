#include "tests/standins/nccl/sockets.h"

#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "tests/standins/machine.h"

namespace standin {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void AwaitAny(std::span<pollfd> wanted, const AbortFlag& aborted) {
  constexpr int kPollMs = 20;
  while (!aborted) {
    if (poll(wanted.data(), wanted.size(), kPollMs) > 0) return;
  }
  throw Failure{ncclInternalError, "the communicator was aborted"};
}

void Await(int fd, int16_t events, const AbortFlag& aborted) {
  pollfd wanted{fd, events};
  AwaitAny({&wanted, 1}, aborted);
}

// The first interface whose name starts with NCCL_SOCKET_IFNAME. Loopback is the last resort.
sockaddr_in ChooseAddress() {
  const std::string prefix = Setting("NCCL_SOCKET_IFNAME");
  std::optional<sockaddr_in> chosen;
  ifaddrs* all = nullptr;
  getifaddrs(&all);
  for (const ifaddrs* entry = all; entry != nullptr; entry = entry->ifa_next) {
    const std::string_view name = entry->ifa_name;
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        !name.starts_with(prefix))
      continue;
    chosen = *reinterpret_cast<sockaddr_in*>(entry->ifa_addr);
    if (name != "lo") break;
  }
  freeifaddrs(all);
  if (!chosen) throw Failure{ncclInvalidUsage, "Bootstrap : no socket interface found"};
  return *chosen;
}

}  // namespace

Socket::Socket(int fd) : fd_(fd) {
  if (fd < 0) throw Failure{ncclSystemError, std::strerror(errno)};
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

Socket::~Socket() {
  if (fd_ >= 0) close(fd_);
}

Socket Socket::Listen() {
  const sockaddr_in address = ChooseAddress();
  Socket listener(socket(AF_INET, SOCK_STREAM | kFlags, 0));
  if (bind(listener.fd_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(listener.fd_, SOMAXCONN) != 0)
    throw Failure{ncclSystemError, std::strerror(errno)};
  return listener;
}

Socket Socket::Dial(const sockaddr_in& address, const AbortFlag& aborted) {
  Socket caller(socket(AF_INET, SOCK_STREAM | kFlags, 0));
  int error = 0;
  if (connect(caller.fd_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    error = errno;
  if (error == EINPROGRESS) {
    Await(caller.fd_, POLLOUT, aborted);
    socklen_t size = sizeof(error);
    getsockopt(caller.fd_, SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error != 0) throw Failure{ncclRemoteError, std::strerror(error)};
  return caller;
}

Socket Socket::Accept(const AbortFlag& aborted) const {
  Await(fd_, POLLIN, aborted);
  return Socket(accept4(fd_, nullptr, nullptr, kFlags));
}

sockaddr_in Socket::address() const {
  sockaddr_in address{};
  socklen_t size = sizeof(address);
  getsockname(fd_, reinterpret_cast<sockaddr*>(&address), &size);
  return address;
}

void Move(std::vector<Transfer> transfers, const AbortFlag& aborted) {
  for (;;) {
    std::vector<pollfd> unfinished;
    for (Transfer& transfer : transfers) {
      if (transfer.size == 0 || std::ranges::count(unfinished, transfer.fd, &pollfd::fd) > 0)
        continue;
      const ssize_t moved = transfer.sends
                                ? send(transfer.fd, transfer.data, transfer.size, MSG_NOSIGNAL)
                                : recv(transfer.fd, transfer.data, transfer.size, 0);
      if (moved == 0 || (moved < 0 && errno != EAGAIN))
        throw Failure{ncclRemoteError, "Connection closed by remote peer", transfer.fd};
      if (moved > 0) {
        transfer.data += moved;
        transfer.size -= moved;
      }
      if (transfer.size > 0)
        unfinished.push_back({transfer.fd, transfer.sends ? int16_t{POLLOUT} : int16_t{POLLIN}});
    }
    if (unfinished.empty()) return;
    AwaitAny(unfinished, aborted);
  }
}

}  // namespace standin
