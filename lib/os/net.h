// TCP sockets and addresses. An "address" is numeric text with no port or brackets. IPv4 addresses
// are always dotted, also those that arrive on an IPv6 socket, so equal addresses have equal text.
#ifndef PTLAUNCH_LIB_OS_NET_H_
#define PTLAUNCH_LIB_OS_NET_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/os/fd.h"

namespace ptlaunch {

inline constexpr std::string_view kLoopbackAddress = "127.0.0.1";

struct HostPort {
  std::string host;  // A name or an address.
  int port = 0;

  std::string ToString() const;
};

struct Interface {
  std::string name;
  std::string address;
};

// The usual spelling of `text` if it is an address. It never looks a name up.
std::optional<std::string> ParseAddress(const std::string& text);
bool IsLoopback(std::string_view address);

// Blocks for as long as DNS takes. IPv4 addresses come first, because the address that a node dials
// may become MASTER_ADDR, and scripts put that into URLs without brackets.
absl::StatusOr<std::vector<std::string>> Resolve(const std::string& host);

std::string Hostname();

// One entry for each address of each interface that is up.
std::vector<Interface> Interfaces();
bool IsOwnAddress(const std::string& address);

// Listen() and Connect() fail with ResourceExhausted if this process can have no further socket.

// A non-blocking listening socket. An empty host means every IPv4 and IPv6 interface, and port 0
// any free port. Fails with AlreadyExists if the port is in use.
absl::StatusOr<Fd> Listen(const HostPort& where);

// A connected, non-blocking socket. Fails with NotFound if the peer's kernel refused.
absl::StatusOr<Fd> Connect(const HostPort& where, absl::Duration timeout);

// Empty if the socket is not, or is no longer, connected.
HostPort LocalEnd(int socket);
HostPort PeerEnd(int socket);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_NET_H_
