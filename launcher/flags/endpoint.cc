#include "launcher/flags/endpoint.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace ptlaunch {
namespace {

std::expected<std::string, std::string> ParseHost(std::string_view host) {
  host = absl::StripAsciiWhitespace(host);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool is_name = !host.empty() && std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
  if (is_name || ParseAddress(std::string(host))) return std::string(host);
  return std::unexpected("expected a host name, an IPv4 address or an IPv6 address");
}

}  // namespace

std::expected<Endpoint, std::string> ParseEndpoint(std::string_view text) {
  const size_t colon = text.rfind(':');
  // As in torchrun, the last group of an IPv6 address without brackets is the port, if it can be.
  const bool bare_ipv6 = !text.starts_with('[') && text.find(':') != colon &&
                         !ParseAddress(std::string(text.substr(0, colon)));
  std::optional<int> port;
  if (colon != std::string_view::npos && !text.ends_with(']') && !bare_ipv6) {
    int number = 0;
    if (!absl::SimpleAtoi(text.substr(colon + 1), &number) || number < 0 || number > kMaxPort)
      return std::unexpected(absl::StrCat("the port must be a number from 0 to ", kMaxPort));
    port = number;
    text = text.substr(0, colon);
  }
  return ParseHost(text).transform([&](const std::string& host) { return Endpoint{host, port}; });
}

std::string CheckedHost(FlagReader& flags, std::string_view flag, std::string_view host) {
  const auto parsed = ParseHost(host);
  if (!parsed) flags.Refuse(flag, parsed.error());
  return parsed.value_or("");
}

Endpoint ParseEndpoint(FlagReader& flags, std::string_view flag, std::string_view text) {
  const auto parsed = ParseEndpoint(text);
  if (!parsed) flags.Refuse(flag, parsed.error());
  return parsed.value_or(Endpoint());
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
