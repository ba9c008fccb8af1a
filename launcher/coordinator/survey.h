// One round of asking every member for its workers' stacks and records, because the job has a
// Concern or because a user ran `ptlaunch stacks`.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_SURVEY_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_SURVEY_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "launcher/coordinator/events.h"
#include "lib/failure/stacks.h"
#include "lib/failure/testimony.h"

namespace ptlaunch::coordinator {

// Why the coordinator wants a survey, from the least pressing reason to the most.
enum class Concern : uint8_t {
  kNone,
  // Every member has stalled.
  kStall,
  // --hang-timeout has run out.
  kHang,
  // A worker's output says that an NCCL collective has timed out.
  kLoggedTimeout,
  // PyTorch has set `exception_dump` in the store.
  kDumpSignal,
  // A worker has failed, and it looks like a victim.
  kVictim,
};

// What a survey has found.
struct Findings {
  v1::Diagnosis diagnosis;
  bool all_answered = true;
  // Each of these holds for at least one rank.
  bool has_records = false;
  bool has_exited = false;
  bool has_timed_out = false;
  bool handles_errors = false;
};

class Survey {
 public:
  Survey(absl::Duration now, uint64_t id, Concern concern = Concern::kNone);

  uint64_t id() const { return id_; }
  Concern concern() const { return concern_; }
  // The commands that wait for the result.
  const std::vector<CallId>& calls() const { return calls_; }
  void AddCall(CallId call) { calls_.push_back(call); }

  void TakeAnswer(absl::Duration now, const v1::AgentState& state);
  bool HasAnswered(AgentId member) const { return answered_.contains(member); }
  bool IsOver(absl::Duration now, int members) const;
  // `testimony` has all but the answers. `silent` has the node ranks that gave none, in order.
  Findings Conclude(Testimony testimony, std::span<const int> silent);

 private:
  uint64_t id_;
  Concern concern_;
  absl::Duration deadline_;
  absl::Duration last_answer_ = -absl::InfiniteDuration();
  std::vector<CallId> calls_;
  absl::flat_hash_set<AgentId> answered_;
  StackMerger stacks_;
  std::vector<v1::Records> records_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_SURVEY_H_
