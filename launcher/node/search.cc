#include "launcher/node/search.h"

#include <utility>

namespace ptlaunch::node {
namespace {

// After a closed stream, a coordinator counts as silent once it has been out of reach for this
// long.
constexpr absl::Duration kShortestSilence = absl::Seconds(1);
// A name lookup can block for long, so it must not delay a takeover.
constexpr absl::Duration kTimeBeforeEndpoint = absl::Seconds(10);
// Coordinators that have stepped down may point at each other.
constexpr int kMostRedirects = 3;

}  // namespace

Search::Search(uint64_t agent_id, int standby_port)
    : agent_id_(agent_id), standby_port_(standby_port), stops_(1) {}

void Search::Found(const Coordinator& coordinator, const v1::Succession& succession) {
  coordinator_ = coordinator;
  succession_ = succession;
}

void Search::Begin(absl::Duration now, std::optional<Sign> sign) {
  using enum Stop::Kind;
  began_ = now;
  began_in_silence_ = sign == Sign::kSilent;
  redirects_in_round_ = 0;
  stops_.clear();
  // Without a successor to wait for, only a replacement at the endpoint can carry the job on.
  const bool endpoint_is_first =
      !coordinator_ ||
      (coordinator_->is_at_endpoint && !coordinator_->is_this_node && !expects_successor());
  if (endpoint_is_first) {
    stops_.emplace_back();
  } else {
    const bool has_left = coordinator_->is_this_node || succession_.has_goodbye();
    stops_.push_back({kCoordinator, coordinator_->place, has_left ? Sign::kGone : Sign::kAlive,
                      false, has_left});
  }
  for (const v1::Succession::Successor& successor : succession_.successors()) {
    stops_.push_back({successor.agent_id() == agent_id_ ? kSelf : kSuccessor,
                      {successor.place().address(), successor.place().port()}});
  }
  if (!endpoint_is_first) stops_.emplace_back();
  next_ = sign ? 1 : 0;
  if (sign && !stops_.front().has_left) Note(*sign);
}

void Search::Note(Sign sign) {
  if (next_ == 0) return;
  Stop& stop = stops_[next_ - 1];
  stop.sign = sign;
  stop.was_out_of_sight |= sign == Sign::kSilent;
  // With only one stop, there is nowhere else to look, so a slow coordinator gets all its time.
  stop.was_silent |= sign == Sign::kSilent && expects_successor();
}

void Search::Redirect(const HostPort& place) {
  if (next_ > 0) stops_[next_ - 1].was_out_of_sight = true;
  if (place.port == standby_port_ || ++redirects_in_round_ > kMostRedirects) return;
  stops_.insert(stops_.begin() + static_cast<ptrdiff_t>(next_), {Stop::Kind::kRedirect, place});
}

Search::Step Search::Next(absl::Duration now, bool may_take_over) {
  using enum Stop::Kind;
  for (bool begins_round = next_ == 0, has_wrapped = false;;) {
    if (next_ == stops_.size()) {
      std::erase_if(stops_, [](const Stop& stop) { return stop.kind == kRedirect; });
      next_ = 0;
      redirects_in_round_ = 0;
      // A round that has passed over every stop must end at the endpoint.
      if (std::exchange(has_wrapped, true)) {
        next_ = stops_.size();
        return {.begins_round = true};
      }
      begins_round = true;
    }
    const Stop& stop = stops_[next_++];
    Step step{.begins_round = begins_round, .was_silent = stop.was_silent};
    if (stop.kind == kEndpoint) {
      step.may_host = !expects_successor();
      if (MayReclaim()) step.reclaim = Takeover{.succession = succession_, .proven_gone = 1};
      // A new coordinator at the endpoint shows only that the endpoint's old node is gone. It would
      // run the job beside a successor that is merely cut off.
      const bool successor_may_run = coordinator_ && !coordinator_->is_at_endpoint &&
                                     expects_successor() && stops_.front().sign != Sign::kGone;
      if (successor_may_run) continue;
      if (step.may_host || now - began_ >= kTimeBeforeEndpoint) return step;
    } else if (stop.kind == kSelf) {
      if (may_take_over) step.takeover = TakeoverAt(next_ - 1, now);
      step.place = HostPort{std::string(kLoopbackAddress), standby_port_};
      if (step.takeover) return step;
    } else if (!stop.has_left) {
      step.place = stop.place;
      return step;
    }
  }
}

bool Search::MayReclaim() const {
  const Stop& last = stops_.front();
  return succession_.on_new_node() && last.kind == Stop::Kind::kCoordinator &&
         last.sign == Sign::kGone && !last.has_left && !last.was_out_of_sight;
}

std::optional<Takeover> Search::TakeoverAt(size_t own, absl::Duration now) const {
  if (!expects_successor()) return std::nullopt;
  const bool silence_suffices =
      succession_.on_silence() && (began_in_silence_ || now - began_ >= kShortestSilence);
  Takeover takeover{.term = succession_.term(), .succession = succession_};
  for (size_t i = 0; i < own; ++i) {
    const Stop& stop = stops_[i];
    if (stop.sign != Sign::kGone && !(stop.sign == Sign::kSilent && silence_suffices))
      return std::nullopt;
    takeover.rivals.push_back(stop.place);
    if (stop.kind == Stop::Kind::kRedirect) continue;
    ++takeover.term;
    takeover.proven_gone += static_cast<int>(stop.sign == Sign::kGone);
  }
  return takeover;
}

}  // namespace ptlaunch::node
