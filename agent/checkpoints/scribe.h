// Decides which shares this node writes to the folder: those that the coordinator orders, and at
// the node's exit those that the coordinator has had no chance to order.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_SCRIBE_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_SCRIBE_H_

#include <cstdint>
#include <optional>
#include <set>

#include "agent/checkpoints/node_state.h"

namespace ptlaunch::checkpoints {

class Scribe {
 public:
  // The plan may be about any generation, because a spare can hold shares too.
  void TakePlan(NodeState& node, const v1::CheckpointPlan& plan);
  void Take(NodeState& node, const Chore& chore, const Outcome& outcome);
  void Close(NodeState& node);

 private:
  void Order(NodeState& node, const v1::CheckpointPlan::Write& write);

  // The answer to the latest order, while the order's chores are under way.
  v1::Holdings::Written answer_;
  std::set<ChoreId> ordered_;
  // The newest checkpoint that is known to be on disk.
  std::optional<v1::Checkpoint> written_;
  // The generation after which the coordinator has had the last checkpoint written.
  int64_t flushed_generation_ = -1;
  bool has_told_of_error_ = false;
  bool is_closed_ = false;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_SCRIBE_H_
