// Copies this node's newest share to each of its targets, for one generation. The share that the
// generation restored is copied too, because its replica may have been on a node that was lost.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_REPLICATION_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_REPLICATION_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "agent/checkpoints/node_state.h"

namespace ptlaunch::checkpoints {

class Replication {
 public:
  void Advance(NodeState& node);
  void Take(NodeState& node, const Chore& chore, const Outcome& outcome);

  // Why the last copy was interrupted. Empty if it was not.
  const std::string& interruption() const { return interruption_; }

 private:
  struct Target {
    std::optional<v1::Checkpoint> has;
    bool is_busy = false;
    absl::Duration next_try;
  };

  // By the key of their data ports.
  std::map<uint64_t, Target> targets_;
  std::string interruption_;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_REPLICATION_H_
