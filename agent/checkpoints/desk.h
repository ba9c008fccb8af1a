// Answers the calls of one generation's workers, and follows how far each worker has saved.
//
// A save begins only when the worker's save before it is safe. That bounds the node's memory, and
// the number of saves that a lost node can take with it.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_DESK_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_DESK_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/checkpoints/node_state.h"
#include "agent/checkpoints/preparation.h"
#include "agent/checkpoints/replication.h"

namespace ptlaunch::checkpoints {

class Desk {
 public:
  explicit Desk(int worker_count) : workers_(worker_count) {}

  void Add(NodeState& node, const Call& call);
  void TakeSlot(NodeState& node, const Chore& chore, const Outcome& outcome);
  void NoteExit(int local_rank);
  // No call may wait beyond this time.
  void Hurry(absl::Duration deadline) { deadline_ = std::min(deadline_, deadline); }
  void Advance(NodeState& node, const Preparation& preparation, const Replication& replication);
  // The generation is over, so a save that not all workers have ended never will be.
  void Abandon(NodeState& node);

  bool has_exits() const;
  bool has_waiting_call() const { return !waiting_.empty(); }

 private:
  struct Worker {
    int64_t saves = 0;
    int64_t step = 0;
    bool is_saving = false;
    bool has_exited = false;
  };
  struct Waiting {
    Call call;
    absl::Duration since;
  };
  // The save that this node's workers are making.
  struct Filling {
    BinId bin{};
    int ended = 0;
  };

  // Each of these returns whether it has answered the call.
  bool Serve(NodeState& node, const Call& call, const v1::Restore& start);
  bool BeginSave(NodeState& node, const Call& call, const v1::Restore& start);
  bool EndSave(NodeState& node, const Call& call);
  bool Restore(NodeState& node, const Call& call, const v1::Restore& start);
  bool AwaitSave(NodeState& node, const Call& call);
  bool Expire(NodeState& node, const Waiting& waiting, const std::string& reason);

  std::string DescribeWait(const NodeState& node, const Call& call,
                           const Replication& replication) const;
  void ReportSlowest(NodeState& node) const;
  Worker& WorkerOf(const NodeState& node, const Call& call);

  std::vector<Worker> workers_;
  std::vector<Waiting> waiting_;
  std::optional<Filling> filling_;
  absl::Duration deadline_ = absl::InfiniteDuration();
  absl::Duration waited_;
  bool has_told_of_restore_ = false;
  bool has_told_of_long_call_ = false;
  bool has_told_of_waits_ = false;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_DESK_H_
