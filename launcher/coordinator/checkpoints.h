// The coordinator's part in a job's checkpoints. It learns everything from the nodes' states, and
// does nothing until a state has holdings.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_CHECKPOINTS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_CHECKPOINTS_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "launcher/coordinator/config.h"
#include "launcher/coordinator/disk_orders.h"
#include "launcher/coordinator/generation.h"
#include "launcher/coordinator/replica_targets.h"
#include "launcher/coordinator/restore_choice.h"
#include "launcher/coordinator/roster.h"
#include "launcher/coordinator/save_tally.h"

namespace ptlaunch::coordinator {

class Checkpoints {
 public:
  explicit Checkpoints(const Config& config)
      : disk_(config.coordinator_id), patience_(config.timeouts.grace) {}

  bool are_used() const { return are_used_; }
  // `generation` is null unless it has workers.
  void TakeReport(absl::Duration now, const Node& node, const Generation* generation);
  void Forget(const Node& node);
  // Returns whether all nodes must be told. `may_be_last` if the generation has stopped or
  // succeeded, and no further generation may follow.
  bool Advance(absl::Duration now, const Roster& roster, const Generation& generation,
               bool may_be_last);

  // Whether the generation, whose workers have ended, must last until its saves are out of danger.
  bool keep_generation() const { return round_ && round_->keeps_generation; }
  // Why the last save of a generation that has succeeded is not safe. Empty if it is.
  std::string DescribeLoss() const;

  v1::CheckpointPlan PlanFor(const Node& node, const Roster& roster) const;
  v1::CheckpointSummary Summary() const;

 private:
  // What is about one generation.
  struct Round {
    explicit Round(const Generation& generation)
        : number(generation.number()), tally(generation.size()) {}

    int64_t number;
    RestoreChoice choice;
    SaveTally tally;
    std::optional<v1::Checkpoint> safe;
    std::string error;
    std::optional<ReplicaTargets> targets;
    bool must_choose_targets = true;
    // The data ports of the nodes that have reported one.
    std::set<AgentId> member_ports;
    std::set<AgentId> spare_ports;
    std::optional<absl::Duration> last_since;
    std::optional<absl::Duration> ended_since;
    bool keeps_generation = false;
    bool is_flushed = false;
  };

  void TakeIntoRound(const Node& node, const Generation& generation);
  bool UpdateSafe();
  bool UpdateError(const Generation& generation);
  bool UpdateTargets(const Roster& roster, const Generation& generation);
  void WriteIfDue(absl::Duration now, const Roster& roster);
  // These two return whether they have finished.
  bool Flush(absl::Duration now, const Roster& roster);
  bool SaveSharesOfLeavers(absl::Duration now, const Roster& roster);

  DiskOrders disk_;
  absl::Duration patience_;
  bool are_used_ = false;
  int replicas_ = 0;
  std::optional<int64_t> safe_step_;
  std::optional<Round> round_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_CHECKPOINTS_H_
