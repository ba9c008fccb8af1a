#include "launcher/coordinator/tenure.h"

#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/admission.h"
#include "lib/failure/cause.h"
#include "lib/os/net.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

Tenure::Tenure(const Config& config)
    : config_(config),
      phase_(config.inheritance && config.inheritance->term > 0 &&
                     !config.inheritance->succession.has_goodbye()
                 ? Phase::kCandidate
                 : Phase::kInOffice) {}

v1::Claim Tenure::ClaimFor(const JobState& job) const {
  const v1::Ticket& known = job.run.last_started() ? *job.run.last_started()
                            : config_.inheritance  ? config_.inheritance->newest
                                                   : v1::Ticket::default_instance();
  v1::Claim claim;
  claim.set_run_id(known.run_id());
  claim.set_generation(known.generation());
  claim.set_is_running(job.outcome || job.phase() == coordinator::Phase::kRunning);
  claim.set_in_office(phase_ == Phase::kInOffice);
  claim.set_term(config_.inheritance ? config_.inheritance->term : 0);
  claim.set_coordinator_id(config_.coordinator_id);
  return claim;
}

std::vector<Effect> Tenure::Answer(absl::Duration now, const StateReceived& received) {
  const v1::AgentState& state = received.state;
  if (phase_ == Phase::kSteppedDown)
    return {Redirect(received.stream, state.route().coordinator_address()),
            CloseStream{received.stream}};
  if (!began_) began_ = now;
  // A new node was not among the nodes of which only one side can have a majority.
  if (NewestTicket(state) != nullptr && !FindObjection(config_.settings, state) &&
      !state.has_leaving() && !state.has_verdict()) {
    supporters_[received.stream] = IdOf(state);
  } else {
    supporters_.erase(received.stream);
  }
  std::set<AgentId> agents;
  if (std::ssize(supporters_) >= config_.settings.min_nodes()) {
    for (const auto& [stream, agent] : supporters_) agents.insert(agent);
  }
  // A directive without an order only shows the node that the stream works.
  std::vector<Effect> effects;
  if (std::ssize(agents) < config_.settings.min_nodes()) {
    effects.emplace_back(Send{received.stream});
    return effects;
  }
  phase_ = Phase::kInOffice;
  for (const auto& [stream, agent] : std::exchange(supporters_, {})) {
    Send ask_again{stream};
    ask_again.directive.own.set_probe(true);
    effects.emplace_back(std::move(ask_again));
  }
  return effects;
}

std::vector<Effect> Tenure::Expire(absl::Duration now) {
  const absl::Duration patience = config_.timeouts.coordinator_away;
  if (phase_ != Phase::kCandidate || now - began_.value_or(now) < patience) return {};
  const v1::Cause cause =
      MakeCause(v1::Cause::NODE_LOST,
                absl::StrCat("the coordinator on ", config_.inheritance->succession.hostname(),
                             " was lost, and only ", supporters_.size(), " of the ",
                             Count(config_.settings.min_nodes(), "node"),
                             " that the job needs met again within ", InSeconds(patience)));
  std::vector<Effect> effects;
  for (const auto& [stream, agent] : std::exchange(supporters_, {})) {
    effects.emplace_back(RejectOn(stream, cause));
    effects.emplace_back(CloseStream{stream});
  }
  return effects;
}

Tenure::Contest Tenure::Compare(const JobState& job, const v1::Claim& theirs) const {
  const v1::Claim ours = ClaimFor(job);
  if (theirs.coordinator_id() == ours.coordinator_id() ||
      (ours.run_id() != 0 && ours.run_id() != theirs.run_id()))
    return Contest::kUnrelated;
  if (phase_ == Phase::kSteppedDown)
    return theirs.in_office() ? Contest::kLost : Contest::kUnrelated;
  // A coordinator that has said goodbye is about to exit, and its successor must stay.
  if (job.successors.said_goodbye()) return Contest::kUnrelated;
  // A replacement at the endpoint can carry the job on with new nodes, which a candidate cannot.
  if (ours.run_id() == 0 && !theirs.in_office()) return Contest::kWon;
  if (StrengthOf(ours) > StrengthOf(theirs)) return Contest::kWon;
  return job.outcome ? Contest::kUnrelated : Contest::kLost;
}

void Tenure::StepDown(const v1::Place& winner) {
  phase_ = Phase::kSteppedDown;
  winner_ = winner;
  supporters_.clear();
}

Send Tenure::Redirect(StreamId stream, const std::string& dialled) const {
  Send send{stream};
  v1::Place& place = *send.directive.own.mutable_moved() = winner_;
  // A winner on this machine is reached where the node has reached this coordinator.
  if (IsLoopback(place.address()) && !dialled.empty()) place.set_address(dialled);
  return send;
}

}  // namespace ptlaunch::coordinator
