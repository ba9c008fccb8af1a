// One node's part in choosing what a generation restores. The node lists what it has, and then gets
// and verifies its share of whichever checkpoint the coordinator proposes.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_PREPARATION_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_PREPARATION_H_

#include <optional>
#include <string>

#include "agent/checkpoints/node_state.h"

namespace ptlaunch::checkpoints {

class Preparation {
 public:
  void Advance(NodeState& node);
  void Take(NodeState& node, const Chore& chore, const Outcome& outcome);

  // Set once this node can act on the coordinator's final decision.
  const std::optional<v1::Restore>& result() const { return result_; }
  // For a call that has waited long.
  std::string DescribeWait() const;

 private:
  void Prepare(NodeState& node, const v1::Checkpoint& checkpoint);
  void Conclude(NodeState& node, const v1::Restore& restore);

  bool has_asked_for_list_ = false;
  bool has_list_ = false;
  std::optional<ChoreId> chore_;
  // While fetches are being interrupted: since when, and why.
  std::optional<absl::Duration> interrupted_since_;
  std::string interruption_;
  absl::Duration next_try_;
  std::optional<v1::Checkpoint> fetched_;
  std::optional<v1::Restore> result_;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_PREPARATION_H_
