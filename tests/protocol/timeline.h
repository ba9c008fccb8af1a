// The simulator's virtual clock, its random numbers, and its record of what happened.
#ifndef PTLAUNCH_TESTS_PROTOCOL_TIMELINE_H_
#define PTLAUNCH_TESTS_PROTOCOL_TIMELINE_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace ptlaunch::sim {

using absl::Duration;
using absl::Milliseconds;
using absl::Seconds;
using Action = std::function<void()>;

// Faults happen only during the storm. In the calm that follows, every job must come to an end.
inline constexpr Duration kStorm = Seconds(90);

class Timeline {
 public:
  explicit Timeline(uint32_t seed) : random_(seed) {}

  Duration now() const { return now_; }
  void At(Duration time, Action action) { queue_.emplace(std::max(time, now_), std::move(action)); }
  void After(Duration delay, Action action) { At(now_ + delay, std::move(action)); }
  // Runs the next action. Returns false if none is left.
  bool Step() {
    if (queue_.empty()) return false;
    auto next = queue_.extract(queue_.begin());
    now_ = next.key();
    next.mapped()();
    return true;
  }

  int Draw(int count) { return static_cast<int>(random_() % count); }
  bool OneIn(int count) { return Draw(count) == 0; }
  Duration Within(Duration most) { return most * Draw(1000) / 1000; }
  Duration Latency() { return Within(now_ < kStorm && OneIn(12) ? Seconds(2) : Milliseconds(20)); }

  void Note(std::string_view text) {
    absl::StrAppend(&transcript_, absl::ToInt64Milliseconds(now_), " ", text, "\n");
  }
  const std::string& transcript() const { return transcript_; }

 private:
  std::mt19937 random_;
  Duration now_;
  std::multimap<Duration, Action> queue_;
  std::string transcript_;
};

// A process that can be paused or killed. What reaches a paused process waits, in order.
class Process {
 public:
  explicit Process(Timeline& timeline) : timeline_(timeline) {}

  bool dead() const { return dead_; }
  bool paused() const { return timeline_.now() < paused_until_; }
  void Kill() { dead_ = true; }
  void PauseUntil(Duration time) {
    paused_until_ = std::max(paused_until_, time);
    timeline_.At(paused_until_, [this] { Drain(); });
  }
  // An action that another action of this process posts runs after that one has returned.
  void Post(Action action) {
    backlog_.push_back(std::move(action));
    Drain();
  }

 private:
  void Drain() {
    if (std::exchange(draining_, true)) return;
    for (; !dead_ && !paused() && !backlog_.empty(); backlog_.pop_front()) backlog_.front()();
    draining_ = false;
  }

  Timeline& timeline_;
  Duration paused_until_;
  std::deque<Action> backlog_;
  bool draining_ = false;
  bool dead_ = false;
};

}  // namespace ptlaunch::sim

#endif  // PTLAUNCH_TESTS_PROTOCOL_TIMELINE_H_
