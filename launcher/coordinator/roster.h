// The nodes that a coordinator knows: their streams, leases and static node ranks.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_ROSTER_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_ROSTER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "launcher/coordinator/events.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

struct Node {
  v1::AgentState state;
  std::string peer_address;
  StreamId stream = 0;  // 0 while it has none.
  uint64_t arrival = 0;
  absl::Duration heard;
  absl::Duration expires;
  // It could start a generation now.
  bool ready = false;
  // It has workers, though it is no member of the generation that is under way.
  bool lingering = false;
  // Newcomers that claim its static node rank, and wait to learn whether it is alive.
  std::set<StreamId> challengers;

  // Set for the members of the generation that is under way.
  std::optional<v1::Ticket> ticket;
  // It has no process of that generation left.
  bool swept = false;
  // It was still there after that generation had failed, so losing it explains nothing.
  bool outlived_failure = false;
  // It was a member of the generation before, and so goes ahead of spares.
  bool veteran = false;
  bool draining = false;
  bool has_verdict = false;
  // As last counted towards a hang.
  v1::AgentState::Activity activity = v1::AgentState::ACTIVE;

  AgentId id() const { return state.node().agent_id(); }
  // "node rank 2 (gpu-07)", or the hostname while it has no rank.
  std::string Name() const;
  // Frees the large parts of `state`, which have been handled by now.
  void DropBulk();
};

class Roster {
 public:
  explicit Roster(const v1::Settings& settings);

  Node* Find(AgentId id);
  Node* FindByStream(StreamId stream);
  Node* FindByStaticRank(int node_rank);
  // Ordered, so that a run can be replayed.
  std::map<AgentId, Node>& nodes() { return nodes_; }
  const std::map<AgentId, Node>& nodes() const { return nodes_; }

  Node& Add(const v1::AgentState& state);
  void Remove(Node& node);
  void SetStream(Node& node, StreamId stream);

  void SetLease(Node& node, absl::Duration expires);
  Node* FindExpired(absl::Duration now);

  // Recomputes `ready`, after a change to the node.
  void Refresh(Node& node);
  int ready_count() const { return ready_count_; }
  int lingering_count() const { return lingering_count_; }
  // Rises whenever a node becomes ready or ceases to be.
  uint64_t version() const { return version_; }

  // Names a few of the nodes that the job lacks or, where it cannot know them, that it has.
  std::string DescribeMissing() const;

 private:
  bool static_ranks_;
  std::map<AgentId, Node> nodes_;
  absl::flat_hash_map<StreamId, AgentId> by_stream_;
  absl::flat_hash_map<int, AgentId> by_static_rank_;
  // Each with the hostname that last held it, if any.
  absl::btree_map<int, std::string> vacant_ranks_;
  std::string last_departed_;
  std::set<std::pair<absl::Duration, AgentId>> leases_;
  uint64_t arrivals_ = 0;
  uint64_t version_ = 0;
  int ready_count_ = 0;
  int lingering_count_ = 0;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_ROSTER_H_
