// One simulated node's Custodian, with pretend memory, a pretend folder and pretend workers. Each
// call of Act() does one of the things that are due on the node, so a seed decides their order.
#ifndef PTLAUNCH_TESTS_PROTOCOL_CHECKPOINT_NODE_H_
#define PTLAUNCH_TESTS_PROTOCOL_CHECKPOINT_NODE_H_

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "agent/checkpoints/custodian.h"
#include "tests/protocol/cluster.h"
#include "tests/protocol/timeline.h"

namespace ptlaunch::sim {

// Stands for the bytes of a share, or of a step's files.
struct Content {
  v1::Checkpoint checkpoint;
  int first_rank = 0;
  bool is_damaged = false;
};

class CheckpointNode;

// What the nodes have in common.
struct CheckpointWorld {
  Cluster& cluster;
  Timeline& timeline;
  bool has_folder = false;
  std::deque<CheckpointNode>& nodes;
  std::map<int64_t, Content> folder;
  // The first ranks that have been written of each checkpoint, by run id, generation and serial.
  std::map<std::tuple<uint64_t, int64_t, int64_t>, std::set<int>> drafts;
  // A worker's restore has returned this content, or none, or has failed with `error`.
  std::function<void(const std::optional<Content>&, const std::string& error)> on_restored;
  std::function<void(int64_t step)> on_saved;
  absl::Duration now;
};

class CheckpointNode {
 public:
  static constexpr int kWorkers = 2;

  CheckpointNode(CheckpointWorld& world, Cluster::Agent& agent, const v1::Holdings& fixed);

  void Act();
  void EndWorker(int local_rank, bool was_stopped);
  // Tells the coordinator all that has not been reported yet.
  void Report();

  Cluster::Agent& agent() const { return agent_; }
  // The shares that have their checksums.
  std::map<checkpoints::BinId, Content>& memory() { return memory_; }
  // Whether every worker here has restored, and has saved up to this step.
  bool HasReached(int64_t step) const;

 private:
  enum class Doing : uint8_t {
    kStarting,
    kRestoring,
    kTraining,
    kAwaitingSlot,
    kCopying,
    kEnding,
    kFailed
  };
  struct Worker {
    Doing doing = Doing::kStarting;
    int64_t step = 0;
  };

  void Advance();
  void MoveWorker(int local_rank);
  void CarryOut(const checkpoints::Effect& effect);
  Worker* WorkerOf(uint64_t call);
  checkpoints::Outcome Do(const checkpoints::Chore& chore);
  checkpoints::Outcome Transfer(const checkpoints::Chore& chore);

  CheckpointWorld& world_;
  Cluster::Agent& agent_;
  checkpoints::Custodian custodian_;
  v1::Ticket ticket_;
  std::vector<Worker> workers_;
  std::map<checkpoints::BinId, Content> memory_;
  std::vector<checkpoints::Chore> chores_;
  std::optional<v1::Holdings> unsent_;
};

}  // namespace ptlaunch::sim

#endif  // PTLAUNCH_TESTS_PROTOCOL_CHECKPOINT_NODE_H_
