#include "lib/os/net.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "lib/os/shortage.h"

namespace ptlaunch {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype([](addrinfo* list) { freeaddrinfo(list); })>;

absl::StatusOr<AddressList> LookUp(const HostPort& where, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(where.host.c_str(), absl::StrCat(where.port).c_str(), &hints, &list);
  if (error != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot resolve ", where.host, ": ", gai_strerror(error)));
  }
  return AddressList(list);
}

HostPort FromSockaddr(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  if (getnameinfo(address,
                  address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                  text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return {};
  }
  std::string_view host = text.data();
  if (host.contains('.')) absl::ConsumePrefix(&host, "::ffff:");
  // Both families keep the port at the same offset.
  return {std::string(host), ntohs(reinterpret_cast<const sockaddr_in*>(address)->sin_port)};
}

HostPort SocketEnd(int socket, int (*get)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  return get(socket, address, &size) == 0 ? FromSockaddr(address) : HostPort{};
}

void SetOption(const Fd& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

// Accepted sockets inherit these options from their listener.
Fd MakeSocket(int family) {
  Fd fd(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd) {
    SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  }
  return fd;
}

absl::Status Failure(int error, std::string_view what) {
  absl::Status status = SystemError(error, what);
  if (absl::IsResourceExhausted(status)) return status;
  return {error == ECONNREFUSED ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
          status.message()};
}

}  // namespace

std::string HostPort::ToString() const {
  return host.contains(':') ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

std::optional<std::string> ParseAddress(const std::string& text) {
  const auto list = LookUp({text}, AI_NUMERICHOST);
  if (!list.ok()) return std::nullopt;
  return FromSockaddr((*list)->ai_addr).host;
}

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address == "::1";
}

absl::StatusOr<std::vector<std::string>> Resolve(const std::string& host) {
  const auto list = LookUp({host}, 0);
  if (!list.ok()) return list.status();
  std::vector<std::string> addresses;
  for (const addrinfo* entry = list->get(); entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(FromSockaddr(entry->ai_addr).host);
  }
  std::ranges::stable_partition(addresses, [](const auto& each) { return !each.contains(':'); });
  return addresses;
}

std::string Hostname() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::vector<Interface> Interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address != nullptr && (entry->ifa_flags & IFF_UP) != 0 &&
        (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
      interfaces.push_back({entry->ifa_name, FromSockaddr(address).host});
    }
  }
  freeifaddrs(list);
  return interfaces;
}

bool IsOwnAddress(const std::string& address) {
  return IsLoopback(address) || address == "0.0.0.0" || address == "::" ||
         std::ranges::contains(Interfaces(), address, &Interface::address);
}

absl::StatusOr<Fd> Listen(const HostPort& where) {
  if (where.host.empty()) {
    auto both = Listen({"::", where.port});
    if (!absl::IsUnavailable(both.status())) return both;
    return Listen({"0.0.0.0", where.port});  // This kernel has no IPv6.
  }
  const auto list = LookUp(where, AI_NUMERICHOST);
  if (!list.ok()) return list.status();
  const addrinfo& address = **list;
  Fd fd = MakeSocket(address.ai_family);
  if (fd && address.ai_family == AF_INET6) SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  constexpr int kBacklog = 65535;  // The kernel lowers it to net.core.somaxconn.
  if (!fd || bind(fd.get(), address.ai_addr, address.ai_addrlen) != 0 ||
      listen(fd.get(), kBacklog) != 0) {
    if (errno == EADDRINUSE) {
      return absl::AlreadyExistsError(absl::StrCat("port ", where.port, " is in use"));
    }
    const int error = errno;
    return Failure(error, absl::StrCat("cannot listen on ", where.ToString()));
  }
  return fd;
}

absl::StatusOr<Fd> Connect(const HostPort& where, absl::Duration timeout) {
  const auto list = LookUp(where, AI_NUMERICHOST);
  if (!list.ok()) return list.status();
  const addrinfo& address = **list;
  Fd fd = MakeSocket(address.ai_family);
  int error = fd && connect(fd.get(), address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    pollfd writable{.fd = fd.get(), .events = POLLOUT};
    socklen_t size = sizeof(error);
    error = ETIMEDOUT;
    if (poll(&writable, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))) > 0) {
      getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
  }
  // Dialling an unused port of this machine can, by TCP's simultaneous open, reach the dialler.
  if (error == 0 && LocalEnd(fd.get()).ToString() == PeerEnd(fd.get()).ToString()) {
    error = ECONNREFUSED;
  }
  if (error == 0) return fd;
  return Failure(error, where.ToString());
}

HostPort LocalEnd(int socket) { return SocketEnd(socket, getsockname); }
HostPort PeerEnd(int socket) { return SocketEnd(socket, getpeername); }

}  // namespace ptlaunch
