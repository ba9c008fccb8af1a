// All that one node knows about checkpoints. The parts of a Custodian share it.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_NODE_STATE_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_NODE_STATE_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "agent/checkpoints/effects.h"
#include "agent/checkpoints/shelf.h"

namespace ptlaunch::checkpoints {

// This node's ranks in one generation.
struct Seat {
  uint64_t run_id = 0;
  int64_t generation = 0;
  int first_rank = 0;
  int count = 0;
  int world_size = 0;
};

// The pause before a transfer that was interrupted is tried again.
inline constexpr absl::Duration kRetryPause = absl::Milliseconds(100);

struct NodeState {
  // Records the chore, and pins its bin until the chore ends.
  const Chore& Begin(Chore chore);
  // The same for a chore that the driver must start.
  ChoreId Start(const Chore& chore);
  bool IsDoing(Chore::Kind kind) const;
  v1::Share OwnShareOf(const v1::Checkpoint& checkpoint) const;
  // "the copy of ranks 0-7 of step 12 in the memory of gpu-01".
  std::string DescribeCopy(const v1::Share& share) const;

  std::string hostname;
  // How long a peer may be out of reach before a fetch gives it up.
  absl::Duration lease;
  absl::Duration now;
  Seat seat;
  // The coordinator's latest plan for the seat's generation.
  v1::CheckpointPlan plan;
  absl::Duration plan_came;
  // The report, apart from its shares.
  v1::Holdings holdings;
  Shelf shelf;
  std::map<ChoreId, Chore> chores;
  uint64_t chores_begun = 0;
  std::vector<Effect> effects;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_NODE_STATE_H_
