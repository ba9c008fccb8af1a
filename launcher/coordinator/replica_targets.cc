#include "launcher/coordinator/replica_targets.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <tuple>

namespace ptlaunch::coordinator {

ReplicaTargets ChooseTargets(std::vector<const v1::Node*> members,
                             const std::vector<const v1::Node*>& spares, int replicas) {
  // Hosts are ordered by rank and not by name, so that a replacement changes no other node's
  // targets.
  std::map<std::string_view, size_t> hosts;
  for (const v1::Node* member : members) hosts.try_emplace(member->hostname(), hosts.size());
  std::ranges::stable_sort(members, {}, [&](const v1::Node* node) {
    return std::tie(node->switch_label(), node->nvlink_domain(), hosts[node->hostname()]);
  });
  // Neighbours in that order fail together, so the first target is half way round the ring.
  const size_t size = members.size();
  ReplicaTargets targets;
  for (size_t i = 0; i < size; ++i) {
    std::vector<AgentId>& chosen = targets[AgentId{members[i]->agent_id()}];
    std::set<std::string_view> used = {members[i]->hostname()};
    const auto consider = [&](const v1::Node* node) {
      if (std::ssize(chosen) < replicas && used.insert(node->hostname()).second)
        chosen.push_back(AgentId{node->agent_id()});
    };
    for (size_t j = 0; j < size && std::ssize(chosen) < replicas && used.size() < hosts.size(); ++j)
      consider(members[(i + (size / 2) + j) % size]);
    for (const v1::Node* spare : spares) consider(spare);
  }
  return targets;
}

}  // namespace ptlaunch::coordinator
