// Socket addresses, in a form that ranks can exchange.
#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CHECK_ADDRESS_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CHECK_ADDRESS_H_

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>

namespace ptlaunch::check {

struct Address {
  Address() = default;
  explicit Address(const sockaddr* from) {
    std::memcpy(&storage, from, from->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(storage));
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  bool known() const { return storage.sin6_family != AF_UNSPEC; }
  std::string Text() const {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(get(), sizeof(storage), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    return text.data();
  }
  bool IsLoopback() const { return Text().starts_with("127.") || Text() == "::1"; }

  sockaddr_in6 storage{};  // Or a sockaddr_in, whose family and port are in the same places.
};

struct Socket {
  explicit Socket(const Address& address)
      : fd(socket(address.storage.sin6_family, SOCK_STREAM, 0)) {}
  Socket(const Socket&) = delete;
  ~Socket() { close(fd); }

  int fd;
};

// These two give an address that is not known() if there is none.
Address OfName(const std::string& name);
// Where gloo listens on this host.
Address AddressOfGloo(const std::string& hostname);

}  // namespace ptlaunch::check

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CHECK_ADDRESS_H_
