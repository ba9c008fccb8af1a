#include "launcher/commands/check/network.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <format>
#include <optional>

#include "launcher/commands/check/address.h"

namespace ptlaunch::check {
namespace {

using enum Findings::Level;

std::string Dial(const Address& address) {
  if (address.IsLoopback()) return "it is a loopback address";
  const Socket caller(address);
  const timeval timeout{.tv_sec = 5};
  setsockopt(caller.fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
  if (connect(caller.fd, address.get(), sizeof(address.storage)) == 0) return "";
  return errno == EINPROGRESS ? "no answer" : std::strerror(errno);
}

// The first rank of each host dials the next host. NCCL's own port must never be probed, so this
// listens on another of the same address.
void CheckRing(const Context& context, std::string_view topic, Address own,
               std::string_view variable, Findings& findings) {
  const Socket listener(own);
  own.storage.sin6_port = 0;
  socklen_t size = sizeof(own.storage);
  std::string problem;
  if (!own.known()) {
    problem = std::format("it finds no address to listen on; check {}", variable);
  } else if (bind(listener.fd, own.get(), size) != 0 || listen(listener.fd, 8) != 0 ||
             getsockname(listener.fd, reinterpret_cast<sockaddr*>(&own.storage), &size) != 0) {
    problem = std::format("cannot listen on {}: {}", own.Text(), std::strerror(errno));
  }
  if (findings.Collect(kFailed, topic, problem)) return;

  const std::vector<Address> all = context.group("world").HostAllGather(own);
  const std::vector<std::string>& hosts = findings.hosts();
  int next = context.rank();
  while (context.host_rank() == 0 && hosts[next] == hosts[context.rank()])
    next = (next + 1) % context.world_size();
  if (const std::string reason = next == context.rank() ? "" : Dial(all[next]); !reason.empty()) {
    problem = std::format("cannot reach {} at {}: {}; check {} and firewalls", hosts[next],
                          all[next].Text(), reason, variable);
  }
  if (!findings.Collect(kFailed, topic, problem))
    findings.Print(kOk, topic, "each host reaches the next");
}

}  // namespace

void CheckNetwork(const Context& context, bool has_nccl, Findings& findings) {
  const std::string& host = findings.hosts()[context.rank()];
  if (std::ranges::count(findings.hosts(), host) == context.world_size()) {
    return findings.Print(kNotTested, "network", "all ranks are on one host");
  }
  const Address named = OfName(host);
  std::string problem;
  if (!named.known()) problem = "the hostname does not resolve";
  if (named.known() && named.IsLoopback())
    problem =
        std::format("the hostname resolves to {}, which other hosts cannot use", named.Text());
  if (!findings.Collect(kWarning, "names", problem))
    findings.Print(kOk, "names", "every hostname resolves");

  CheckRing(context, "gloo's interface", AddressOfGloo(host), "GLOO_SOCKET_IFNAME", findings);
  if (!has_nccl)
    return findings.Print(kNotTested, "NCCL's interface", "it needs NCCL on every host");
  // An ID holds the address that NCCL chose, after an 8-byte password.
  alignas(sockaddr_in6) std::array<char, PTLAUNCH_UNIQUE_ID_BYTES> id{};
  ptlaunch_make_nccl_unique_id(context.handle(), id.data());
  CheckRing(context, "NCCL's interface", Address(reinterpret_cast<const sockaddr*>(id.data() + 8)),
            "NCCL_SOCKET_IFNAME", findings);
}

}  // namespace ptlaunch::check
