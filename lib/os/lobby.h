#ifndef PTLAUNCH_LIB_OS_LOBBY_H_
#define PTLAUNCH_LIB_OS_LOBBY_H_

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "lib/os/event_loop.h"

namespace ptlaunch {

// A port's budget for callers that have not shown that they belong to the job. Each such caller
// takes a seat, for a limited time.
//
// If a full lobby refused newcomers, a stranger could lock the job's nodes out by sitting still. So
// the source with the most seats loses its oldest, and a flood displaces only itself. The exception
// is a crowd of fresh callers from many sources, which is how a large job starts. Displacing those
// would let none finish, so then the newcomer is turned away, and dials again.
class Lobby {
 public:
  struct Budget {
    int64_t seats = 0;
    absl::Duration patience;
  };
  // A source with no more seats than this is no flood: a host may run an agent for each GPU.
  static constexpr int kFewSeats = 16;

  // Callers are known by their descriptors. `turn_away` must close the caller's connection, and the
  // caller has left the lobby by then.
  Lobby(EventLoop& loop, Budget budget, std::function<void(int)> turn_away);

  // It may turn any caller away at once, including this one.
  void Enter(int caller, const std::string& source);
  void Leave(int caller);
  // Turns away the oldest caller of the source that has the most seats.
  void MakeRoom();

 private:
  struct Seat {
    int caller = 0;
    std::string source;
    absl::Duration since;
  };
  // Seats are numbered in the order of arrival.
  using Numbers = std::set<int64_t>;

  // Sorts the source with the most seats first, and names that source's oldest seat.
  static std::pair<int64_t, int64_t> RankOf(const Numbers& numbers) {
    return {-std::ssize(numbers), *numbers.begin()};
  }
  void TurnAway(int caller);
  void TurnAwayOverdue();

  Budget budget_;
  std::function<void(int)> turn_away_;
  int64_t arrivals_ = 0;
  std::map<int64_t, Seat> seats_;
  absl::flat_hash_map<int, int64_t> by_caller_;
  absl::flat_hash_map<std::string, Numbers> by_source_;
  std::set<std::pair<int64_t, int64_t>> ranking_;
  Timer deadline_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_LOBBY_H_
