// How one generation's training goes: its pace, the script's numbers, and its stragglers.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_TRAINING_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_TRAINING_H_

#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "launcher/coordinator/stragglers.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Training {
 public:
  void TakeReport(absl::Duration now, const v1::AgentState& state, int base_rank);

  // `message` is a Generation or a JobStatus.
  void CopyTo(absl::Duration now, auto& message) const {
    const std::optional<v1::Pace> pace = PaceAt(now);
    if (pace) *message.mutable_pace() = *pace;
    for (const v1::Straggler& straggler : FindStragglers(pace))
      *message.add_stragglers() = straggler;
  }

 private:
  struct Member {
    std::string hostname;
    std::optional<v1::Pace> pace;
    absl::Duration heard;
  };

  std::optional<v1::Pace> PaceAt(absl::Duration now) const;
  std::vector<v1::Straggler> FindStragglers(const std::optional<v1::Pace>& pace) const;

  // By base rank, the members that have reported steps or arrivals.
  std::map<int, Member> members_;
  Stragglers stragglers_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_TRAINING_H_
