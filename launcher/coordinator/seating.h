// Which node held which node rank in the last generation. Ranks are sticky: a node that comes in
// takes the node rank of a node that has gone, and every other node keeps its own.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_SEATING_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_SEATING_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "lib/job/ids.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Seating {
 public:
  // Begins a generation of this many nodes, whose members are not known yet.
  void Reset(int node_count);
  // `id` is unset for a member that is known to be gone.
  void Seat(int node_rank, std::optional<AgentId> id, const std::string& hostname);

  // Unset unless the node was a member.
  std::optional<int> RankOf(AgentId id) const;
  // By node rank. A host that is not known is empty.
  const std::vector<std::string>& hosts() const { return hosts_; }

  // Moves each former member to its node rank, and keeps the order of the others. Returns false,
  // and does nothing, if the number of members has changed.
  bool Arrange(std::vector<const v1::AgentState*>& members) const;
  // Names the first few hosts that come or go if these are the next members, by node rank.
  std::string DescribeChanges(std::span<const v1::AgentState* const> members) const;

 private:
  absl::flat_hash_map<AgentId, int> ranks_;
  std::vector<std::string> hosts_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_SEATING_H_
