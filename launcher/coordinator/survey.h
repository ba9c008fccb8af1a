// One round of asking every member for its workers' stacks, because the job looks hung or because a
// user ran `ptlaunch stacks`.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_SURVEY_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_SURVEY_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "launcher/coordinator/events.h"
#include "lib/failure/diagnosis.h"

namespace ptlaunch::coordinator {

class Survey {
 public:
  Survey(absl::Duration now, uint64_t id);

  uint64_t id() const { return id_; }
  // The commands that wait for the result.
  const std::vector<CallId>& calls() const { return calls_; }
  void AddCall(CallId call) { calls_.push_back(call); }

  void TakeAnswer(absl::Duration now, const v1::AgentState& state);
  bool HasAnswered(AgentId member) const { return answered_.contains(member); }
  bool IsOver(absl::Duration now, int members) const;
  // `silent` has the node ranks that gave no answer, in order.
  v1::Diagnosis Conclude(std::span<const int> silent);

 private:
  uint64_t id_;
  absl::Duration deadline_;
  absl::Duration last_answer_ = -absl::InfiniteDuration();
  std::vector<CallId> calls_;
  absl::flat_hash_set<AgentId> answered_;
  StackMerger stacks_;
};

// `progress` names what has been missing for `timeout`: "output" or "heartbeat".
v1::Cause HangCause(v1::Diagnosis diagnosis, std::string_view progress, absl::Duration timeout);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_SURVEY_H_
