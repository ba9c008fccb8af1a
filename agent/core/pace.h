// Sums up the steps and the numbers that this node's workers report in one generation.
#ifndef PTLAUNCH_AGENT_CORE_PACE_H_
#define PTLAUNCH_AGENT_CORE_PACE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "agent/core/events.h"

namespace ptlaunch::agent {

class Pace {
 public:
  void Take(absl::Duration now, const Stepped& stepped);
  void CopyTo(absl::Duration now, v1::AgentState& state) const;
  const std::string& bad_loss() const { return bad_loss_; }

 private:
  // Whose steps are shown. The least wins: a script's own step numbers come before optimizer steps,
  // which come before a mere count of heartbeats, and a lower rank comes before a higher one.
  enum class Kind : uint8_t { kNumbered, kOptimizer, kCounted };
  using Source = std::pair<Kind, int>;
  struct Reading {
    int64_t step = 0;
    double time = 0;
  };

  void TakeNumbers(const Stepped& stepped);

  std::optional<Source> source_;
  // The source's readings in about the last half minute.
  std::deque<Reading> readings_;
  absl::Duration last_step_;
  // By name: the rank, and its latest value.
  std::map<std::string, std::pair<int, double>> numbers_;
  std::string bad_loss_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_PACE_H_
