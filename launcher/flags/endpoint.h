// Hosts and ports as users type them. A function that takes `flag` names that flag in its error.
#ifndef PTLAUNCH_LAUNCHER_FLAGS_ENDPOINT_H_
#define PTLAUNCH_LAUNCHER_FLAGS_ENDPOINT_H_

#include <expected>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/flags/flags.h"
#include "lib/os/net.h"

namespace ptlaunch {

inline constexpr int kC10dPort = 29400;
inline constexpr int kMaxPort = 65535;

struct Endpoint {
  std::string host;
  std::optional<int> port;
};

// Takes HOST or HOST:PORT. The error says what was expected.
std::expected<Endpoint, std::string> ParseEndpoint(std::string_view text);

std::string CheckedHost(FlagReader& flags, std::string_view flag, std::string_view host);
Endpoint ParseEndpoint(FlagReader& flags, std::string_view flag, std::string_view text);

// For a server: PORT is on loopback, and :PORT, whose host is empty, on every interface.
HostPort ReadListenAddress(FlagReader& flags, std::string_view flag);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_FLAGS_ENDPOINT_H_
