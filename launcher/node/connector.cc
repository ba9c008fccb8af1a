#include "launcher/node/connector.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"

namespace ptlaunch::node {
namespace {

constexpr absl::Duration kFirstBackoff = absl::Milliseconds(20);
// An earlier job that is shutting down may hold the port for a moment.
constexpr absl::Duration kPortPatience = absl::Seconds(2);

Role ChooseRole(const Rendezvous& rendezvous, const std::string& hostname) {
  if (rendezvous.one_node()) return Role::kHost;
  if (rendezvous.is_host) return *rendezvous.is_host ? Role::kHost : Role::kJoin;
  return absl::EqualsIgnoreCase(rendezvous.endpoint.host, hostname) ? Role::kHost
                                                                    : Role::kHostIfOwnAddress;
}

}  // namespace

Connector::Connector(Rendezvous rendezvous, const std::string& hostname, uint64_t seed)
    : rendezvous_(std::move(rendezvous)),
      hostname_(hostname),
      role_(ChooseRole(rendezvous_, hostname)),
      random_(seed),
      backoff_(kFirstBackoff) {}

std::vector<Effect> Connector::Handle(absl::Duration now, const Event& event) {
  now_ = now;
  return std::visit([this](const auto& alternative) { return On(alternative); }, event);
}

std::vector<Effect> Connector::On(const Begin&) { return {DialAfter{absl::ZeroDuration(), role_}}; }

std::vector<Effect> Connector::On(const DialSucceeded& dialled) {
  phase_ = dialled.hosts ? Phase::kHosting : Phase::kConnected;
  port_held_since_.reset();
  stream_was_answered_ = false;
  std::vector<Effect> effects = {agent::Connected{dialled.route, dialled.hosts}};
  // A node that was told to host does so even if the endpoint is not its address, because the
  // address may be translated to it. If two nodes were told to host, each would wait for the other
  // in silence. So such a node checks who answers at the endpoint.
  if (dialled.hosts && rendezvous_.is_host && !rendezvous_.one_node() &&
      rendezvous_.port_choices == 1)
    effects.emplace_back(ProbeAfter{});
  return effects;
}

std::vector<Effect> Connector::On(const DialFailed& failed) {
  if (!absl::IsAlreadyExists(failed.error)) {
    port_held_since_.reset();
  } else if (!port_held_since_) {
    port_held_since_ = now_;
  }
  const std::string reason(failed.error.message());
  // A node that has workers keeps them and tries again, because the shortage may pass.
  if (absl::IsResourceExhausted(failed.error) && !job_has_started_)
    return GiveUp(LauncherFailed(hostname_, reason));
  if (absl::IsFailedPrecondition(failed.error) ||
      (port_held_since_ && now_ - *port_held_since_ >= kPortPatience))
    return GiveUp(MakeCause(v1::Cause::BAD_SETUP, reason));
  return {agent::Disconnected{reason, absl::IsNotFound(failed.error)}, BackOff()};
}

std::vector<Effect> Connector::On(const DirectiveCame& came) {
  stream_was_answered_ = true;
  job_has_started_ |= came.is_ticket;
  backoff_ = kFirstBackoff;
  if (!rendezvous_.uses_daemon)
    longest_backoff_ = LongestDialPauseOfSurvivors(rendezvous_.max_nodes);
  return {};
}

std::vector<Effect> Connector::On(const StreamEnded&) {
  return {
      agent::Disconnected{stream_was_answered_ ? "the connection closed"
                                               : "the port is open, but no ptlaunch coordinator "
                                                 "answers there, or its TLS settings differ"},
      BackOff()};
}

std::vector<Effect> Connector::On(ProbeFound found) {
  if (job_has_started_ || found == ProbeFound::kThisNode) return {};
  if (found == ProbeFound::kNobody) return {ProbeAfter{kLongestDialPause}};
  return GiveUp(
      MakeCause(v1::Cause::JOIN_REFUSED,
                absl::StrCat("cannot join the job at ", rendezvous_.endpoint.ToString(), ": ",
                             rendezvous_.static_ranks
                                 ? "node rank 0 is already taken by the node that listens there; "
                                   "give each node its own --node-rank"
                                 : "it has a host already; give is_host=1 to one node only")));
}

std::vector<Effect> Connector::On(const agent::Redial&) {
  if (phase_ != Phase::kConnected) return {};
  return {BackOff()};
}

// The delay is uneven, so that a large job's agents do not all come back at the same moment.
DialAfter Connector::BackOff() {
  phase_ = Phase::kDialling;
  const absl::Duration delay = backoff_ * static_cast<int>(500 + (random_() % 500)) / 1000;
  backoff_ = std::min(backoff_ * 1.5, longest_backoff_);
  return {delay, role_};
}

std::vector<Effect> Connector::GiveUp(const v1::Cause& cause) {
  phase_ = Phase::kGaveUp;
  return {agent::CannotGoOn{cause}};
}

}  // namespace ptlaunch::node
