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
// The kernel accepts connections for a process that is frozen. A node that waited a whole lease
// there in each round of its search would keep the successor waiting.
constexpr absl::Duration kSecondChance = absl::Seconds(2);

Role ChooseRole(const Rendezvous& rendezvous, const std::string& hostname) {
  if (rendezvous.one_node()) return Role::kHost;
  if (rendezvous.is_host) return *rendezvous.is_host ? Role::kHost : Role::kJoin;
  return absl::EqualsIgnoreCase(rendezvous.endpoint.host, hostname) ? Role::kHost
                                                                    : Role::kHostIfOwnAddress;
}

}  // namespace

DirectiveCame DirectiveCame::From(const v1::Directive& directive) {
  DirectiveCame came{.is_ticket = directive.has_run()};
  if (directive.capabilities() != 0) came.succession = directive.succession();
  if (directive.has_moved()) came.moved = {directive.moved().address(), directive.moved().port()};
  return came;
}

Connector::Connector(Rendezvous rendezvous, const std::string& hostname, uint64_t agent_id,
                     int standby_port)
    : rendezvous_(std::move(rendezvous)),
      hostname_(hostname),
      role_(ChooseRole(rendezvous_, hostname)),
      random_(agent_id),
      search_(agent_id, standby_port),
      backoff_(kFirstBackoff) {}

std::vector<Effect> Connector::Handle(absl::Duration now, const Event& event, bool is_leaving) {
  now_ = now;
  is_leaving_ = is_leaving;
  return std::visit([this](const auto& alternative) { return On(alternative); }, event);
}

std::vector<Effect> Connector::On(const Begin&) {
  step_ = search_.Next(now_, /*may_take_over=*/false);
  return {DialAfter{absl::ZeroDuration(), role_}};
}

std::vector<Effect> Connector::On(const DialSucceeded& dialled) {
  phase_ = dialled.hosts ? Phase::kHosting : Phase::kConnected;
  // A node that has the endpoint keeps it, even after its coordinator has stepped down.
  const bool took_endpoint = dialled.hosts && !has_endpoint_ && !step_.takeover;
  has_endpoint_ |= took_endpoint;
  port_held_since_.reset();
  stream_was_answered_ = false;
  peer_is_in_office_ = false;
  // The endpoint may also be dialled by its address, as the place of the last coordinator.
  const bool is_at_endpoint =
      !step_.place || (peer_.is_at_endpoint && dialled.peer.ToString() == peer_.place.ToString());
  peer_ = {dialled.peer, is_at_endpoint, dialled.hosts};
  std::vector<Effect> effects = {
      agent::Connected{dialled.route, dialled.hosts, is_at_endpoint ? "" : dialled.peer.ToString(),
                       step_.was_silent ? std::optional(kSecondChance) : std::nullopt}};
  // A node that was told to host does so even if the endpoint is not its address, because the
  // address may be translated to it. If two nodes were told to host, each would wait for the other
  // in silence. So such a node checks who answers at the endpoint.
  if (took_endpoint && rendezvous_.is_host && !rendezvous_.one_node() &&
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
  const bool refused = absl::IsNotFound(failed.error);
  // A shortage in this process says nothing about the peer.
  const Search::Sign sign = refused                                   ? Search::Sign::kGone
                            : absl::IsResourceExhausted(failed.error) ? Search::Sign::kAlive
                                                                      : Search::Sign::kSilent;
  Miss(sign, {reason, refused});
  return {problem_, DialNext()};
}

std::vector<Effect> Connector::On(const DirectiveCame& came) {
  if (came.moved) {
    Miss(Search::Sign::kGone, {"it has moved to " + came.moved->ToString()});
    search_.Redirect(*came.moved);
    return {problem_, DialNext()};
  }
  stream_was_answered_ = true;
  job_has_started_ |= came.is_ticket;
  backoff_ = kFirstBackoff;
  if (!rendezvous_.uses_daemon)
    longest_backoff_ = LongestDialPauseOfSurvivors(rendezvous_.max_nodes);
  if (!came.succession) return {};
  peer_is_in_office_ = true;
  search_.Found(peer_, *came.succession);
  if (!came.succession->has_goodbye() || phase_ == Phase::kHosting) return {};
  Miss(Search::Sign::kGone, {"its node is leaving"});
  return {problem_, DialNext()};
}

std::vector<Effect> Connector::On(const StreamEnded&) {
  // A successor that has not taken over closes each connection at once.
  Miss(peer_is_in_office_ ? std::nullopt : std::optional(Search::Sign::kAlive),
       {stream_was_answered_ ? "the connection closed"
                             : "the port is open, but no ptlaunch coordinator answers there, or "
                               "its TLS settings differ"});
  return {problem_, DialNext()};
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
  Miss(Search::Sign::kSilent, {"no answer"});
  return {DialNext()};
}

// The present stream or attempt has come to nothing.
void Connector::Miss(std::optional<Search::Sign> sign, agent::Disconnected problem) {
  if (std::exchange(peer_is_in_office_, false)) {
    search_.Begin(now_, sign);
  } else {
    search_.Note(*sign);
  }
  if (search_.is_at_first_stop()) problem_ = std::move(problem);
}

// The delay is uneven, so that a large job's agents do not all come back at the same moment.
DialAfter Connector::DialNext() {
  phase_ = Phase::kDialling;
  step_ = search_.Next(now_, /*may_take_over=*/!is_leaving_);
  DialAfter dial{.role = step_.may_host && !has_endpoint_ ? role_ : Role::kJoin,
                 .place = step_.place,
                 .takeover = step_.takeover};
  if (step_.reclaim && has_endpoint_ && !is_leaving_ && EndpointAdmitsNewNodes(rendezvous_)) {
    dial.place = {std::string(kLoopbackAddress), rendezvous_.endpoint.port};
    dial.takeover = step_.reclaim;
  }
  if (!step_.begins_round) return dial;
  dial.delay = backoff_ * static_cast<int>(500 + (random_() % 500)) / 1000;
  backoff_ = std::min(backoff_ * 1.5, longest_backoff_);
  return dial;
}

std::vector<Effect> Connector::GiveUp(const v1::Cause& cause) {
  phase_ = Phase::kGaveUp;
  return {agent::CannotGoOn{cause}};
}

}  // namespace ptlaunch::node
