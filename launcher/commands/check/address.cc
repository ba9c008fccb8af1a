#include "launcher/commands/check/address.h"

#include <ifaddrs.h>

#include <cstdlib>
#include <string_view>

namespace ptlaunch::check {
namespace {

Address OfInterface(std::string_view name) {
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return {};
  Address address;
  for (const ifaddrs* entry = all; entry != nullptr && !address.known(); entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    if (entry->ifa_name == name && (family == AF_INET || family == AF_INET6))
      address = Address(entry->ifa_addr);
  }
  freeifaddrs(all);
  return address;
}

}  // namespace

Address OfName(const std::string& name) {
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, nullptr, &found) != 0) return {};
  const Address address(found->ai_addr);
  freeaddrinfo(found);
  return address;
}

Address AddressOfGloo(const std::string& hostname) {
  const char* chosen = std::getenv("GLOO_SOCKET_IFNAME");
  const std::string_view interfaces = chosen == nullptr ? "" : chosen;
  return interfaces.empty() ? OfName(hostname)
                            : OfInterface(interfaces.substr(0, interfaces.find(',')));
}

}  // namespace ptlaunch::check
