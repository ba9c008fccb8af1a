#include "agent/core/arrival_relay.h"

#include <utility>

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kLargestError = absl::Milliseconds(3);
// Clocks that nothing keeps in step drift apart by up to one part in this many.
constexpr int kDrift = 10'000;
constexpr int kMostSamplesPerRank = 8;

}  // namespace

absl::Duration ArrivalRelay::ErrorAt(absl::Duration now) const {
  return error_ + ((now - measured_) / kDrift);
}

void ArrivalRelay::Measure(absl::Duration now, const v1::Directive::Clock& clock) {
  const absl::Duration sent = absl::Microseconds(clock.sent_us());
  const absl::Duration error = (now - sent) / 2;
  if (sent > now || error > ErrorAt(now)) return;
  offset_ = absl::Microseconds(clock.received_us()) - (sent + error);
  error_ = error;
  measured_ = now;
}

void ArrivalRelay::Add(const v1::Arrivals& arrivals) {
  if (std::ssize(waiting_) == int64_t{kMostSamplesPerRank} * nproc_)
    waiting_.erase(waiting_.begin());
  waiting_.push_back(arrivals);
}

void ArrivalRelay::MoveTo(absl::Duration now, v1::AgentState& state) {
  if (ErrorAt(now) > kLargestError) return;
  for (v1::Arrivals& arrivals : std::exchange(waiting_, {})) {
    arrivals.set_time(arrivals.time() + absl::ToDoubleSeconds(offset_));
    *state.add_arrivals() = std::move(arrivals);
  }
}

}  // namespace ptlaunch::agent
