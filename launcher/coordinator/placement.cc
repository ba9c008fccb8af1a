#include "launcher/coordinator/placement.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "lib/os/net.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

using Members = std::span<const v1::AgentState* const>;

bool BesideCoordinator(const v1::Route& route) {
  return IsLoopback(route.source_address()) ||
         route.source_address() == route.coordinator_address();
}

// Where another machine reached the coordinator's. Empty if all members are on that machine, whose
// own agents may know it only as a loopback address.
std::string_view OutsideAddress(Members members) {
  for (const v1::AgentState* member : members) {
    if (!BesideCoordinator(member->route())) return member->route().coordinator_address();
  }
  return "";
}

std::string_view NodeAddress(const v1::Route& route, std::string_view outside) {
  if (outside.empty()) return "";
  if (!route.advertised_address().empty()) return route.advertised_address();
  return BesideCoordinator(route) ? outside : route.source_address();
}

std::string_view StoreAddress(const v1::AgentState& first, const v1::Route& route,
                              std::string_view outside) {
  const v1::Route& store = first.route();
  if (!first.settings().static_ranks() && !store.advertised_address().empty()) {
    return store.advertised_address();
  }
  if (!BesideCoordinator(store)) return store.source_address();
  // Scripts bind MASTER_ADDR on rank 0 and dial it elsewhere, so avoid loopback where possible.
  if (IsLoopback(route.coordinator_address()) &&
      std::ranges::contains(route.interface_addresses(), outside)) {
    return outside;
  }
  return route.coordinator_address();
}

}  // namespace

void OrderNodes(std::vector<const v1::AgentState*>& members) {
  absl::flat_hash_set<int> node_ranks;
  for (const v1::AgentState* member : members) node_ranks.insert(member->node().node_rank());
  if (node_ranks.size() == members.size()) {
    std::ranges::sort(members, {}, [](const auto* member) { return member->node().node_rank(); });
    return;
  }
  std::ranges::stable_sort(members, NaturalLess, [](const auto* member) {
    return std::string_view(member->node().hostname());
  });
  const bool listed = std::ranges::all_of(
      members, [](const auto* member) { return member->node().has_list_position(); });

  // A host's first agent speaks for it, and a domain's first host for the domain.
  struct Key {
    int position = 0;
    const v1::Node* leader = nullptr;
  };
  absl::flat_hash_map<std::string_view, Key> by_host;
  absl::flat_hash_map<std::string_view, const v1::Node*> by_domain;
  for (const v1::AgentState* member : members) {
    const v1::Node& node = member->node();
    if (by_host.contains(node.hostname())) continue;
    by_host[node.hostname()] = {
        listed ? node.list_position() : 0,
        node.nvlink_domain().empty()
            ? &node
            : by_domain.try_emplace(node.nvlink_domain(), &node).first->second};
  }
  std::ranges::stable_sort(
      members,
      [](const Key& a, const Key& b) {
        if (a.position != b.position) return a.position < b.position;
        return a.leader->switch_label() == b.leader->switch_label()
                   ? NaturalLess(a.leader->hostname(), b.leader->hostname())
                   : NaturalLess(a.leader->switch_label(), b.leader->switch_label());
      },
      [&by_host](const auto* member) { return by_host.at(member->node().hostname()); });
}

std::string_view AddressFromOutside(const v1::Route& route) {
  if (!route.advertised_address().empty()) return route.advertised_address();
  return BesideCoordinator(route) ? std::string_view() : route.source_address();
}

std::vector<v1::Ticket> MakeTickets(Members members, const v1::Ticket& shared) {
  std::vector<v1::Ticket> tickets(members.size(), shared);
  int world_size = 0;
  absl::flat_hash_map<std::string_view, int> by_role;
  absl::flat_hash_map<std::string_view, int> by_host;
  absl::flat_hash_map<std::string_view, int> host_indices;
  for (int i = 0; i < std::ssize(members); ++i) {
    const v1::Node& node = members[i]->node();
    const auto take = [&node](int& next) { return std::exchange(next, next + node.nproc()); };
    tickets[i].set_node_rank(i);
    tickets[i].set_base_rank(take(world_size));
    tickets[i].set_role_base_rank(take(by_role[node.role()]));
    tickets[i].set_host_base_rank(take(by_host[node.hostname()]));
    tickets[i].set_host_index(
        host_indices.try_emplace(node.hostname(), host_indices.size()).first->second);
  }
  const std::string_view outside = OutsideAddress(members);
  for (size_t i = 0; i < members.size(); ++i) {
    const v1::AgentState& member = *members[i];
    tickets[i].set_node_count(static_cast<int>(members.size()));
    tickets[i].set_world_size(world_size);
    tickets[i].set_host_count(static_cast<int>(by_host.size()));
    tickets[i].set_role_world_size(by_role[member.node().role()]);
    tickets[i].set_host_nproc(by_host[member.node().hostname()]);
    tickets[i].set_node_address(NodeAddress(member.route(), outside));
    tickets[i].set_store_address(StoreAddress(*members[0], member.route(), outside));
  }
  return tickets;
}

}  // namespace ptlaunch::coordinator
