#include "launcher/node/envoy.h"

#include <utility>

#include "launcher/node/dial.h"

namespace ptlaunch {
namespace {

// A replacement at the endpoint begins a run of its own if nobody calls it soon after its start.
constexpr absl::Duration kPause = absl::Milliseconds(200);
constexpr absl::Duration kPauseAfterAnswer = absl::Seconds(1);

}  // namespace

Envoy::Envoy(EventLoop& loop, const Job& job, coordinator::Coordinator& coordinator, int own_port)
    : loop_(loop), job_(job), coordinator_(coordinator), own_port_(own_port), pause_(loop, [this] {
        CallNext();
      }) {}

void Envoy::Call(std::vector<HostPort> rivals) {
  rivals_ = std::move(rivals);
  began_ = MonotonicNow();
  next_ = 0;
  if (!is_calling_) pause_.Start(absl::ZeroDuration());
}

void Envoy::CallNext() {
  // By now any rival has either reached this coordinator or given up, and its port may belong to
  // another program.
  if (MonotonicNow() - began_ > job_.timeouts.join + job_.timeouts.coordinator_away)
    rivals_.clear();
  const bool calls_endpoint = node::EndpointAdmitsNewNodes(job_.rendezvous);
  const size_t count = rivals_.size() + (calls_endpoint ? 1 : 0);
  std::optional<v1::Claim> claim = coordinator_.claim();
  // After a reclaim, the term is 0 and the coordinator serves at the endpoint. A claim would name
  // the standby port, so none is sent.
  if (!claim || claim->term() == 0 || count == 0) return;
  if (next_ >= count) {
    next_ = 0;
    return pause_.Start(std::exchange(was_answered_, false) ? kPauseAfterAnswer : kPause);
  }
  const HostPort rival = next_ < rivals_.size() ? rivals_[next_] : job_.rendezvous.endpoint;
  ++next_;
  claim->mutable_place()->set_port(own_port_);
  is_calling_ = true;
  thread_.Post([this, rival, claim = *std::move(claim)] {
    loop_.Post([this, claim, winner = PutClaim(job_, rival, claim)] {
      is_calling_ = false;
      was_answered_ |= winner.ok();
      if (winner.ok() && *winner) coordinator_.Yield(claim, **winner);
      CallNext();
    });
  });
}

}  // namespace ptlaunch
