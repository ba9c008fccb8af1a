#include "launcher/node/dial.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/os/event_loop.h"
#include "lib/os/net.h"
#include "lib/rpc/client.h"
#include "lib/rpc/runtime.h"

namespace ptlaunch {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Seconds(3);
// In a search, the next stop may be the right one. This leaves the kernel time for a second
// attempt.
constexpr absl::Duration kSearchTimeout = absl::Milliseconds(1200);
constexpr absl::Duration kIdentifyTimeout = absl::Seconds(2);

bool IsReachable(const std::string& address) {
  return !IsLoopback(address) && !address.starts_with("fe80:");
}

// For an address that failed a moment ago, on a machine that is now known to be up. The kernel may
// still be searching the local network for the machine. That search ends within a second, and its
// failure fails any connection that waits for it. So such a failure is followed by a last try.
absl::StatusOr<Fd> ConnectAgain(const HostPort& where) {
  const absl::Duration deadline = MonotonicNow() + absl::Milliseconds(1250);
  auto connection = Connect(where, deadline - MonotonicNow());
  const absl::Duration left = deadline - MonotonicNow();
  if (!absl::IsUnavailable(connection.status()) || left <= absl::ZeroDuration()) return connection;
  return Connect(where, left);
}

// Connects to the first address in the list that answers.
//
// The coordinator may begin to listen while a node is partway through the list. The address that
// the node reaches can become MASTER_ADDR, and must not depend on that moment. So once a later
// address has answered, the earlier addresses are tried again.
absl::StatusOr<Fd> ConnectToAny(std::span<const std::string> addresses, int port) {
  absl::Status first_error;
  for (size_t i = 0; i < addresses.size(); ++i) {
    auto connection = Connect({addresses[i], port}, kConnectTimeout);
    first_error.Update(connection.status());
    if (!connection.ok()) continue;
    for (const std::string& earlier : addresses.first(i)) {
      if (auto better = ConnectAgain({earlier, port}); better.ok()) return better;
    }
    return connection;
  }
  return first_error;
}

std::optional<v1::Identity> IdentifyAt(const Job& job, const std::vector<std::string>& addresses,
                                       int port) {
  auto connection = ConnectToAny(addresses, port);
  return connection.ok()
             ? rpc::Identify(*std::move(connection), job.credentials.tls, kIdentifyTimeout)
             : std::nullopt;
}

// Where the coordinator may have had to take a later port, finds the one that serves this job.
absl::StatusOr<Fd> Join(const Job& job, const std::vector<std::string>& addresses) {
  const Rendezvous& rendezvous = job.rendezvous;
  const int first = rendezvous.endpoint.port;
  if (rendezvous.port_choices == 1) return ConnectToAny(addresses, first);
  for (int port = first; port < first + rendezvous.port_choices; ++port) {
    auto connection = ConnectToAny(addresses, port);
    if (absl::IsNotFound(connection.status())) continue;
    if (!connection.ok()) return connection;
    const auto identity =
        rpc::Identify(*std::move(connection), job.credentials.tls, kIdentifyTimeout);
    if (identity && identity->job_id() == rendezvous.job_id) return ConnectToAny(addresses, port);
  }
  return absl::NotFoundError("the job's coordinator is not listening");
}

// The endpoint's address if the user gave one of this machine's, so that MASTER_ADDR is as given.
std::string OwnAddress(const HostPort& endpoint) {
  const std::optional<std::string> address = ParseAddress(endpoint.host);
  return address && IsOwnAddress(*address) ? *address : std::string(kLoopbackAddress);
}

Dialled Host(const Job& job) {
  const Rendezvous& rendezvous = job.rendezvous;
  const std::string address = OwnAddress(rendezvous.endpoint);
  const int port = rendezvous.endpoint.port;
  auto listener = Listen({rendezvous.one_node() ? address : "", port});
  for (int i = 1; i < rendezvous.port_choices && absl::IsAlreadyExists(listener.status()); ++i)
    listener = Listen({"", port + i});
  if (rendezvous.port_is_optional && !listener.ok()) listener = Listen({address, 0});
  if (listener.ok()) {
    auto connection = Connect({address, LocalEnd(listener->get()).port}, kConnectTimeout);
    return {connection.ok() ? *std::move(listener) : Fd(), std::move(connection)};
  }
  if (absl::IsResourceExhausted(listener.status())) return {.connection = listener.status()};
  if (!absl::IsAlreadyExists(listener.status())) {
    return {.connection = absl::FailedPreconditionError(listener.status().message())};
  }
  // Another agent on this machine may have been first. It decides whether this one belongs.
  const bool is_ptlaunch = IdentifyAt(job, {address}, port).has_value();
  if (is_ptlaunch && !rendezvous.one_node()) {
    return {.connection = Connect({address, port}, kConnectTimeout)};
  }
  return {
      .connection = absl::AlreadyExistsError(absl::StrCat(
          "port ", port, " is in use by another ", is_ptlaunch ? "ptlaunch job" : "program",
          "; choose another with ", rendezvous.static_ranks ? "--master-port" : "--rdzv-endpoint",
          ", or see who has it with: ss -ltnp 'sport = :", port, "'"))};
}

Dialled HostOrJoin(const Job& job, node::Role role) {
  if (role == node::Role::kHost) return Host(job);
  const HostPort& endpoint = job.rendezvous.endpoint;
  auto addresses = Resolve(endpoint.host);
  if (!addresses.ok() && absl::EqualsIgnoreCase(endpoint.host, job.hostname)) {
    addresses = std::vector{std::string(kLoopbackAddress)};
  }
  if (!addresses.ok()) return {.connection = addresses.status()};
  if (role == node::Role::kHostIfOwnAddress && std::ranges::any_of(*addresses, IsOwnAddress))
    return Host(job);
  return {.connection = Join(job, *addresses)};
}

// A name that does not resolve, or only to loopback, tells other nodes nothing.
std::string AdvertisedAddress(const std::string& local_addr) {
  if (local_addr.empty()) return "";
  if (auto address = ParseAddress(local_addr)) return *address;
  const auto addresses = Resolve(local_addr).value_or(std::vector<std::string>());
  const auto reachable = std::ranges::find_if(addresses, IsReachable);
  return reachable == addresses.end() ? "" : *reachable;
}

}  // namespace

Dialled Dial(const Job& job, const node::DialAfter& dial) {
  const Rendezvous& rendezvous = job.rendezvous;
  if (!rendezvous.one_node()) {
    if (absl::Status status = rpc::StartRuntime(); !status.ok()) return {.connection = status};
  }
  Dialled dialled = dial.place ? Dialled{.connection = Connect(*dial.place, kSearchTimeout)}
                               : HostOrJoin(job, dial.role);
  if (!dialled.connection.ok()) return dialled;
  v1::Route& route = dialled.route;
  route.set_coordinator_address(PeerEnd(dialled.connection->get()).host);
  route.set_source_address(LocalEnd(dialled.connection->get()).host);
  if (rendezvous.one_node()) {
    route.add_interface_addresses(route.source_address());  // The store must let the workers in.
    return dialled;
  }
  route.set_advertised_address(AdvertisedAddress(rendezvous.local_addr));
  for (const Interface& interface : Interfaces()) {
    if (IsReachable(interface.address)) route.add_interface_addresses(interface.address);
  }
  return dialled;
}

absl::StatusOr<std::optional<v1::Place>> PutClaim(const Job& job, const HostPort& rival,
                                                  v1::Claim claim) {
  const auto addresses = Resolve(rival.host);
  if (!addresses.ok()) return addresses.status();
  auto connection = ConnectToAny(*addresses, rival.port);
  if (!connection.ok()) return connection.status();
  v1::Place place;
  place.set_address(PeerEnd(connection->get()).host);
  place.set_port(rival.port);
  const std::string advertised = AdvertisedAddress(job.rendezvous.local_addr);
  claim.mutable_place()->set_address(advertised.empty() ? LocalEnd(connection->get()).host
                                                        : advertised);
  v1::ControlRequest request;
  request.set_action(v1::ControlRequest::CLAIM);
  request.set_job_id(job.rendezvous.job_id);
  *request.mutable_claim() = std::move(claim);
  const auto reply =
      rpc::Control(*std::move(connection), job.credentials, request, kIdentifyTimeout);
  if (!reply.ok()) return reply.status();
  return reply->prevails() ? std::optional(place) : std::nullopt;
}

node::ProbeFound ProbeEndpoint(const Job& job, uint64_t own_coordinator_id) {
  using enum node::ProbeFound;
  const HostPort& endpoint = job.rendezvous.endpoint;
  const auto addresses = Resolve(endpoint.host);
  if (!addresses.ok()) return kNobody;
  if (std::ranges::any_of(*addresses, IsOwnAddress)) return kThisNode;
  const auto identity = IdentifyAt(job, *addresses, endpoint.port);
  if (!identity) return kNobody;
  return identity->coordinator_id() == own_coordinator_id ? kThisNode : kAnotherCoordinator;
}

bool HostnameIsReachable(const std::string& hostname) {
  const auto addresses = Resolve(hostname).value_or(std::vector<std::string>());
  const auto chosen = std::ranges::find_if(addresses, IsOwnAddress);
  return chosen != addresses.end() && IsReachable(*chosen);
}

std::string InterfaceFor(const std::string& address) {
  const std::vector<Interface> interfaces = Interfaces();
  auto found = std::ranges::find(interfaces, address, &Interface::address);
  if (found == interfaces.end()) {
    found = std::ranges::find_if(interfaces, IsReachable, &Interface::address);
  }
  return found == interfaces.end() ? "" : found->name;
}

}  // namespace ptlaunch
