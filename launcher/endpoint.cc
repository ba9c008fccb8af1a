#include "launcher/endpoint.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace ptlaunch {

std::string CheckedHost(FlagReader& flags, std::string_view flag, std::string_view host) {
  host = absl::StripAsciiWhitespace(host);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool is_name = !host.empty() && std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
  if (!is_name && !ParseAddress(std::string(host))) {
    flags.Refuse(flag, "expected a host name, an IPv4 address or an IPv6 address");
  }
  return std::string(host);
}

Endpoint ParseEndpoint(FlagReader& flags, std::string_view flag, std::string_view text) {
  const size_t colon = text.rfind(':');
  // As in torchrun, the last group of an IPv6 address without brackets is the port, if it can be.
  const bool bare_ipv6 = !text.starts_with('[') && text.find(':') != colon &&
                         !ParseAddress(std::string(text.substr(0, colon)));
  if (colon == std::string_view::npos || text.ends_with(']') || bare_ipv6) {
    return {CheckedHost(flags, flag, text)};
  }
  int port = 0;
  if (!absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 0 || port > kMaxPort) {
    flags.Refuse(flag, absl::StrCat("the port must be a number from 0 to ", kMaxPort));
  }
  return {CheckedHost(flags, flag, text.substr(0, colon)), port};
}

HostPort ReadListenAddress(FlagReader& flags, std::string_view flag) {
  const std::string text = flags.Text(flag, absl::StrCat(kC10dPort));
  const bool everywhere = text.starts_with(':') && text.rfind(':') == 0;
  const bool bare = std::ranges::all_of(text, absl::ascii_isdigit);
  const Endpoint endpoint = ParseEndpoint(
      flags, flag,
      everywhere || bare ? absl::StrCat(kLoopbackAddress, bare ? ":" : "", text) : text);
  if (!endpoint.port) flags.Refuse(flag, "it needs a port");
  return {everywhere ? "" : endpoint.host, endpoint.port.value_or(0)};
}

}  // namespace ptlaunch
