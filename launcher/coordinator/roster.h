// The nodes that a coordinator knows: their streams, leases and static node ranks.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_ROSTER_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_ROSTER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "launcher/coordinator/events.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

struct Node {
  v1::AgentState state;
  std::string peer_address;
  absl::Duration heard;
  // The same moment on the clock that also runs while the coordinator is paused.
  absl::Duration heard_monotonic;
  // New nodes that claim this node's static node rank, and wait to learn whether this one is alive.
  std::set<StreamId> challengers;

  // Only the Roster changes the fields below, because it indexes or counts them.
  std::optional<StreamId> stream;
  uint64_t arrival = 0;
  absl::Duration expires;
  // Its node rank, if it is a member of the present generation.
  std::optional<int> member_rank;
  // It could start a generation now.
  bool ready = false;
  // It is no member of the present generation, but still has workers of an older one.
  bool lingering = false;
  // Another node held its static node rank when it arrived, so it can join no new generation.
  bool displaced = false;
  bool can_follow = false;
  bool draining = false;
  // It has not been told to leave, does not want to, and has passed its checks or may run anyway.
  bool fit = false;
  // It is fit, and its hardware has no lasting fault.
  bool sound = false;
  bool has_verdict = false;

  AgentId id() const { return IdOf(state); }
  absl::Duration lease() const { return absl::Milliseconds(state.node().lease_ms()); }
  // "node rank 2 (gpu-07)", or the hostname while the node has no rank.
  std::string Name() const;
  // The cause to give if the node's lease ends now.
  v1::Cause LossAt(absl::Duration now) const;
  // Stores all but the large parts of a state: offers, what the workers have shown, evidence, the
  // ledger and the verdict's cause.
  void Keep(const v1::AgentState& received);
};

class Roster {
 public:
  explicit Roster(const v1::Settings& settings);

  Node* Find(AgentId id);
  const Node* Find(AgentId id) const;
  Node* FindByStream(StreamId stream);
  std::optional<AgentId> HolderOf(int static_rank) const;
  std::vector<Node*> Where(const std::function<bool(const Node&)>& holds);
  // Ordered, so that a run can be replayed.
  std::map<AgentId, Node>& nodes() { return nodes_; }
  const std::map<AgentId, Node>& nodes() const { return nodes_; }
  int size() const { return static_cast<int>(nodes_.size()); }

  Node& Add(const v1::AgentState& state);
  void Remove(Node& node);
  // Call it after each change to the node's `state` too.
  void SetStream(Node& node, std::optional<StreamId> stream);
  void SetMember(Node& node, int node_rank);
  void ClearMembers();
  void SetDraining(Node& node);
  void SetHasVerdict(Node& node);

  void SetLease(Node& node, absl::Duration expires);
  void RenewLease(Node& node, absl::Duration expires);
  Node* FindExpired(absl::Duration now);
  // An overdue node is past its lease, and is kept only because losing it would end the job.
  void KeepOverdue(Node& node, absl::Duration until);
  bool IsOverdue(const Node& node) const { return overdue_.contains(node.id()); }
  bool any_overdue() const { return !overdue_.empty(); }
  void ExpireOverdue(absl::Duration now);

  int ready_count() const { return ready_count_; }
  int fit_count() const { return fit_count_; }
  int sound_count() const { return sound_count_; }
  // The nodes that are present but not fit, and those that have left in that state.
  int unfit_so_far() const { return size() - fit_count_ + left_unfit_; }
  // Whether every node could follow a successor of the coordinator.
  bool all_can_follow() const { return without_standby_ == 0; }
  // The nodes that take a duty, by arrival.
  const std::map<uint64_t, AgentId>& volunteers() const { return volunteers_; }
  // The nodes whose hardware has a lasting fault, and that are still fit.
  const std::set<AgentId>& faulty() const { return faulty_; }
  int lingering_count() const { return lingering_count_; }
  bool all_have_verdict() const { return verdict_count_ == size(); }
  // Rises whenever a node becomes ready or ceases to be.
  uint64_t version() const { return version_; }

  // Names a few of the nodes that the job lacks or, where it cannot know them, that it has.
  std::string DescribeMissing() const;

 private:
  void Recount(Node& node);

  bool static_ranks_;
  std::map<AgentId, Node> nodes_;
  absl::flat_hash_map<StreamId, AgentId> by_stream_;
  absl::flat_hash_map<int, AgentId> by_static_rank_;
  // Each with the hostname that last held it, if any.
  absl::btree_map<int, std::string> vacant_ranks_;
  std::string last_departed_;
  std::set<std::pair<absl::Duration, AgentId>> leases_;
  std::set<AgentId> overdue_;
  std::set<AgentId> faulty_;
  std::map<uint64_t, AgentId> volunteers_;
  uint64_t arrivals_ = 0;
  uint64_t version_ = 0;
  int ready_count_ = 0;
  int lingering_count_ = 0;
  int fit_count_ = 0;
  int sound_count_ = 0;
  int left_unfit_ = 0;
  int without_standby_ = 0;
  int verdict_count_ = 0;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_ROSTER_H_
