#include "lib/os/caller.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lib/os/net.h"
#include "lib/os/unix_socket.h"

namespace ptlaunch {
namespace {

union Address {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

void CopyEnd(const Address& end, __be16& port, void* address) {
  port = end.v4.sin_port;  // Both families keep the port at the same offset.
  if (end.any.sa_family == AF_INET) {
    std::memcpy(address, &end.v4.sin_addr, sizeof(end.v4.sin_addr));
  } else {
    std::memcpy(address, &end.v6.sin6_addr, sizeof(end.v6.sin6_addr));
  }
}

// Asks the kernel for the TCP socket that leads from `from` to `to`; see sock_diag(7). A socket
// that is bound to an interface is found only under that interface's index.
std::optional<inet_diag_msg> FindSocket(const Address& from, const Address& to,
                                        unsigned interface) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{
      {.nlmsg_len = sizeof(request),
       .nlmsg_type = SOCK_DIAG_BY_FAMILY,
       .nlmsg_flags = NLM_F_REQUEST},
      {.sdiag_family = static_cast<__u8>(from.any.sa_family),
       .sdiag_protocol = IPPROTO_TCP,
       .id = {.idiag_if = interface, .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  CopyEnd(from, request.body.id.idiag_sport, request.body.id.idiag_src);
  CopyEnd(to, request.body.id.idiag_dport, request.body.id.idiag_dst);
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const Fd kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  // Where there is no such connection, the kernel answers with whoever listens on the port.
  if (send(kernel.get(), &request, sizeof(request), 0) < 0 ||
      recv(kernel.get(), &reply, sizeof(reply), 0) != sizeof(reply) ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_state == TCP_LISTEN)
    return std::nullopt;
  return reply.body;
}

}  // namespace

std::string Caller::Source() const {
  if (place == Place::kOtherMachine) return address;
  return place == Place::kThisMachine ? absl::StrCat("user ", user) : "this machine";
}

Caller CallerOf(int socket) {
  using enum Caller::Place;
  Address own{};
  Address peer{};
  socklen_t own_size = sizeof(own);
  socklen_t peer_size = sizeof(peer);
  if (getsockname(socket, &own.any, &own_size) != 0) return {};
  if (own.any.sa_family == AF_UNIX) return {.place = kThisMachine, .user = PeerOf(socket).uid};
  const std::string address = PeerEnd(socket).host;
  if (address.empty() || getpeername(socket, &peer.any, &peer_size) != 0) return {};

  // Listing the interfaces costs far more than accepting a connection, so it is done once.
  static const std::vector<Interface>& interfaces = *new auto(Interfaces());
  if (!IsLoopback(address) && !std::ranges::contains(interfaces, address, &Interface::address))
    return {kOtherMachine, address};
  std::optional<inet_diag_msg> found = FindSocket(peer, own, 0);
  for (const Interface& interface : interfaces) {
    if (!found) found = FindSocket(peer, own, if_nametoindex(interface.name.c_str()));
  }
  // The kernel keeps a closed socket for a while, with no inode and with root as its user.
  if (found) return {found->idiag_inode != 0 ? kThisMachine : kGone, address, found->idiag_uid};
  return {PeerEnd(socket).host.empty() ? kGone : kThisMachineUnnamed, address};
}

}  // namespace ptlaunch
