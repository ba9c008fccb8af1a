#include "lib/os/lobby.h"

#include "lib/os/shortage.h"

namespace ptlaunch {
namespace {

constexpr absl::Duration kFresh = absl::Seconds(1);

}  // namespace

Lobby::Lobby(EventLoop& loop, Budget budget, std::function<void(int)> turn_away)
    : budget_(budget),
      turn_away_(std::move(turn_away)),
      deadline_(loop, [this] { TurnAwayOverdue(); }) {}

void Lobby::Enter(int caller, const std::string& source) {
  if (seats_.empty() && budget_.patience != absl::InfiniteDuration())
    deadline_.Start(budget_.patience);
  const int64_t number = by_caller_[caller] = ++arrivals_;
  seats_[number] = {caller, source, MonotonicNow()};
  Numbers& numbers = by_source_[source];
  if (!numbers.empty()) ranking_.erase(RankOf(numbers));
  numbers.insert(number);
  ranking_.insert(RankOf(numbers));

  const bool takes_reserve =
      seats_.size() > kFewSeats && !LeavesFree(caller, ReservedDescriptors());
  if (std::ssize(seats_) <= budget_.seats && !takes_reserve) return;
  const Seat& oldest = seats_.at(ranking_.begin()->second);
  const size_t most = by_source_.at(oldest.source).size();
  const bool is_flood = most > kFewSeats || 2 * most > seats_.size();
  TurnAway(is_flood || MonotonicNow() - oldest.since >= kFresh ? oldest.caller : caller);
}

void Lobby::Leave(int caller) {
  const auto entry = by_caller_.extract(caller);
  if (!entry) return;
  const std::string source = std::move(seats_.extract(entry.mapped()).mapped().source);
  Numbers& numbers = by_source_.at(source);
  ranking_.erase(RankOf(numbers));
  numbers.erase(entry.mapped());
  if (numbers.empty()) {
    by_source_.erase(source);
  } else {
    ranking_.insert(RankOf(numbers));
  }
}

void Lobby::MakeRoom() {
  if (!seats_.empty()) TurnAway(seats_.at(ranking_.begin()->second).caller);
}

void Lobby::TurnAway(int caller) {
  Leave(caller);
  turn_away_(caller);
}

void Lobby::TurnAwayOverdue() {
  while (!seats_.empty()) {
    const Seat& oldest = seats_.begin()->second;
    const absl::Duration left = oldest.since + budget_.patience - MonotonicNow();
    if (left > absl::ZeroDuration()) return deadline_.Start(left);
    TurnAway(oldest.caller);
  }
}

}  // namespace ptlaunch
