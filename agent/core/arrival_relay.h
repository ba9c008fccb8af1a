// Passes on when this node's workers reached their collectives, in the coordinator's time.
//
// The times of different machines are compared to within milliseconds, and their clocks may differ
// by more. So the agent measures the difference as NTP does: the coordinator read its clock at some
// moment between a state's departure and the answer's return.
#ifndef PTLAUNCH_AGENT_CORE_ARRIVAL_RELAY_H_
#define PTLAUNCH_AGENT_CORE_ARRIVAL_RELAY_H_

#include <vector>

#include "absl/time/time.h"
#include "proto/messages.pb.h"

namespace ptlaunch::agent {

// Every `now` is a reading of the monotonic clock, which the workers read too.
class ArrivalRelay {
 public:
  explicit ArrivalRelay(int nproc) : nproc_(nproc) {}

  void Measure(absl::Duration now, const v1::Directive::Clock& clock);
  // The next coordinator may run on another machine.
  void ForgetClock() { error_ = absl::InfiniteDuration(); }

  void Add(const v1::Arrivals& arrivals);
  void Clear() { waiting_.clear(); }
  // Does nothing while the difference between the clocks is not known well enough.
  void MoveTo(absl::Duration now, v1::AgentState& state);

 private:
  absl::Duration ErrorAt(absl::Duration now) const;

  int nproc_;
  std::vector<v1::Arrivals> waiting_;
  // The coordinator's clock less this machine's, and how wrong that may have been when measured.
  absl::Duration offset_;
  absl::Duration error_ = absl::InfiniteDuration();
  absl::Duration measured_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_ARRIVAL_RELAY_H_
