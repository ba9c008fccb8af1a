// Chooses the checkpoint that one generation starts from: the newest of which every member can get
// a sound share. A copy may turn out to be damaged, and a worker that has loaded a checkpoint
// cannot go back. So the choice is only a proposal until every member has verified its share.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_RESTORE_CHOICE_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_RESTORE_CHOICE_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "launcher/coordinator/catalog.h"
#include "launcher/coordinator/disk_orders.h"
#include "launcher/coordinator/generation.h"
#include "launcher/coordinator/roster.h"

namespace ptlaunch::coordinator {

class RestoreChoice {
 public:
  void TakeReport(const Node& node, const Generation& generation);
  void Forget(AgentId id);
  // Returns whether the nodes must be told. `safe_step` is the newest step that any node has known
  // to be safe.
  bool Advance(absl::Duration now, const Roster& roster, const Generation& generation,
               std::optional<int64_t> safe_step, DiskOrders& disk);

  const v1::Restore& restore() const { return restore_; }
  // The node from which a member should fetch the proposed share.
  std::optional<AgentId> SourceFor(AgentId member) const;

 private:
  // Returns false while a checkpoint must first go to disk.
  bool Choose(absl::Duration now, const Roster& roster, const Generation& generation,
              std::optional<int64_t> safe_step, DiskOrders& disk);
  void Propose(const v1::Checkpoint& checkpoint, const Roster& roster);
  void Confirm(const Roster& roster);
  void Fail(const std::string& error);

  v1::Restore restore_;
  bool has_news_ = false;
  bool must_choose_ = true;
  // For each node, the part of its last report that a choice depends on.
  std::map<AgentId, std::string> facts_;
  // Members that have reported all that they hold, and those that have verified the proposal.
  std::set<AgentId> listed_;
  std::set<AgentId> verified_;
  std::map<AgentId, AgentId> sources_;
  // Damaged steps of the folder that have been written anew from memory.
  std::set<int64_t> replaced_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_RESTORE_CHOICE_H_
