// All that one survey has learnt about a generation's workers, and what a rule makes of it.
#ifndef PTLAUNCH_LIB_FAILURE_TESTIMONY_H_
#define PTLAUNCH_LIB_FAILURE_TESTIMONY_H_

#include <algorithm>
#include <iterator>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/text/text.h"
#include "proto/messages.pb.h"

namespace ptlaunch {

struct Testimony {
  // A member of the generation.
  struct Node {
    int base_rank = 0;
    int nproc = 0;
    std::string hostname;
    bool answered = true;
  };

  // Merged, so that each rank is in one stack at most.
  std::vector<v1::Stack> stacks;
  std::vector<v1::Records> records;
  // Ascending by rank.
  std::vector<Node> nodes;
  int world_size = 0;
  // The ranks have had ample time to arrive. That is not so just after a connection has broken,
  // when a healthy rank may simply be a little behind its peers.
  bool had_time = true;

  // Null if the rank's node has left the job.
  const Node* NodeOf(int rank) const {
    const auto after = std::ranges::upper_bound(nodes, rank, {}, &Node::base_rank);
    if (after == nodes.begin()) return nullptr;
    const Node& node = *std::prev(after);
    return rank - node.base_rank < node.nproc ? &node : nullptr;
  }

  // Each hostname once, in the order of the ranks.
  std::vector<std::string> HostsOf(std::span<const int> ranks) const {
    std::vector<std::string> hosts;
    std::set<std::string_view> seen;
    for (const int rank : ranks) {
      const Node* node = NodeOf(rank);
      if (node != nullptr && seen.insert(node->hostname).second) hosts.push_back(node->hostname);
    }
    return hosts;
  }

  // "rank 3 (gpu-02)", or "ranks 3, 9" if they are on several nodes. The ranks must ascend.
  std::string Name(std::span<const int> ranks) const {
    const Node* node = NodeOf(ranks.front());
    const bool one_node = node != nullptr && node == NodeOf(ranks.back());
    return ListNumbers("rank", ranks) + (one_node ? " (" + node->hostname + ")" : "");
  }
};

struct Conclusion {
  v1::Diagnosis::Finding finding = v1::Diagnosis::NO_FINDING;
  // Ascending.
  std::vector<int> suspects;
  std::string text;
  std::string collective;
  // For ALL_ARRIVED, the ranks of the group.
  std::vector<int> involved;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_TESTIMONY_H_
