#include "launcher/coordinator/placement.h"

#include <algorithm>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace ptlaunch::coordinator {
namespace {

using ::testing::ElementsAre;

struct Spec {
  std::string hostname;
  int nproc = 1;
  std::string role;
  int node_rank = 0;
  std::string source = "127.0.0.1";
  std::string reached = "127.0.0.1";
  std::string advertised;
  std::optional<int> position;
  std::string label;
  std::string domain;
};

struct Placed {
  std::vector<std::string> hostnames;
  std::vector<v1::Ticket> tickets;

  template <typename Getter>
  auto Each(Getter get) const {
    std::vector<std::decay_t<std::invoke_result_t<Getter, v1::Ticket>>> values;
    values.reserve(tickets.size());
    for (const v1::Ticket& ticket : tickets) values.push_back((ticket.*get)());
    return values;
  }
};

Placed Place(const std::vector<Spec>& specs) {
  std::vector<v1::AgentState> states(specs.size());
  std::vector<const v1::AgentState*> members;
  for (const Spec& spec : specs) {
    v1::AgentState& state = states[members.size()];
    state.mutable_node()->set_hostname(spec.hostname);
    state.mutable_node()->set_nproc(spec.nproc);
    state.mutable_node()->set_role(spec.role);
    state.mutable_node()->set_node_rank(spec.node_rank);
    if (spec.position) state.mutable_node()->set_list_position(*spec.position);
    state.mutable_node()->set_switch_label(spec.label);
    state.mutable_node()->set_nvlink_domain(spec.domain);
    state.mutable_route()->set_source_address(spec.source);
    state.mutable_route()->set_coordinator_address(spec.reached);
    state.mutable_route()->set_advertised_address(spec.advertised);
    state.mutable_route()->add_interface_addresses(spec.source == "127.0.0.1" ? "10.0.0.1"
                                                                              : spec.source);
    members.push_back(&state);
  }
  OrderNodes(members);
  Placed placed{.tickets = MakeTickets(members, {})};
  for (const v1::AgentState* member : members)
    placed.hostnames.push_back(member->node().hostname());
  return placed;
}

TEST(Placement, DistinctNodeRanksGiveTheOrder) {
  EXPECT_THAT(Place({{"a", 1, "", 7}, {"b", 1, "", 0}, {"c", 1, "", 3}}).hostnames,
              ElementsAre("b", "c", "a"));
}

TEST(Placement, OtherwiseHostsAreInNaturalOrder) {
  EXPECT_THAT(Place({{"n10", 1, "", 1}, {"n2", 1, "", 1}, {"n1", 1, "", 5}}).hostnames,
              ElementsAre("n1", "n2", "n10"));
}

TEST(Placement, TheSchedulersOrderCountsIfEveryNodeHasOne) {
  const Spec a{.hostname = "a", .position = 1, .label = "s1"};
  const Spec b{.hostname = "b", .position = 0, .label = "s2"};
  EXPECT_THAT(Place({a, b}).hostnames, ElementsAre("b", "a"));
  EXPECT_THAT(Place({a, b, {.hostname = "c", .label = "s3"}}).hostnames,
              ElementsAre("a", "b", "c"));
}

TEST(Placement, SwitchesDomainsAndHostsStayTogetherInAnyOrderOfArrival) {
  std::vector<Spec> specs = {{.hostname = "n1", .label = "s10"},
                             {.hostname = "n2", .label = "s2", .domain = "y"},
                             {.hostname = "n3", .label = "s2", .domain = "x"},
                             {.hostname = "n4", .label = "s99", .domain = "y"},
                             {.hostname = "n5", .label = "s2"}};
  specs.push_back(specs[1]);
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::ranges::shuffle(specs, std::mt19937(seed));
    EXPECT_THAT(Place(specs).hostnames, ElementsAre("n2", "n2", "n4", "n3", "n5", "n1"));
  }
}

TEST(Placement, CountsByRoleAndHostOverUnevenAgents) {
  const Placed placed = Place({{"a", 2, "train", 0}, {"b", 1, "ps", 1}, {"a", 3, "train", 2}});
  EXPECT_THAT(placed.Each(&v1::Ticket::base_rank), ElementsAre(0, 2, 3));
  EXPECT_THAT(placed.Each(&v1::Ticket::world_size), ElementsAre(6, 6, 6));
  EXPECT_THAT(placed.Each(&v1::Ticket::role_base_rank), ElementsAre(0, 0, 2));
  EXPECT_THAT(placed.Each(&v1::Ticket::role_world_size), ElementsAre(5, 1, 5));
  EXPECT_THAT(placed.Each(&v1::Ticket::host_base_rank), ElementsAre(0, 0, 2));
  EXPECT_THAT(placed.Each(&v1::Ticket::host_nproc), ElementsAre(5, 1, 5));
}

TEST(Placement, OneMachineStaysOnLoopback) {
  const Placed placed = Place({{"a"}, {"a"}});
  EXPECT_THAT(placed.Each(&v1::Ticket::store_address), ElementsAre("127.0.0.1", "127.0.0.1"));
  EXPECT_THAT(placed.Each(&v1::Ticket::node_address), ElementsAre("", ""));
}

TEST(Placement, TheHostLearnsItsAddressFromThoseWhoReachedIt) {
  const Placed placed =
      Place({{"a"}, {.hostname = "b", .source = "10.0.0.2", .reached = "10.0.0.1"}});
  EXPECT_THAT(placed.Each(&v1::Ticket::store_address), ElementsAre("10.0.0.1", "10.0.0.1"));
  EXPECT_THAT(placed.Each(&v1::Ticket::node_address), ElementsAre("10.0.0.1", "10.0.0.2"));
}

TEST(Placement, ATranslatedAddressIsOnlyForThoseWhoReachedIt) {
  const Placed placed =
      Place({{"a"}, {.hostname = "b", .source = "10.0.0.2", .reached = "10.9.9.9"}});
  EXPECT_THAT(placed.Each(&v1::Ticket::store_address), ElementsAre("127.0.0.1", "10.9.9.9"));
}

TEST(Placement, NodeRankZeroNeedNotBeTheHost) {
  Spec first{.hostname = "a", .source = "10.0.0.2", .reached = "10.0.0.1"};
  EXPECT_THAT(Place({{"z"}, first}).Each(&v1::Ticket::store_address),
              ElementsAre("10.0.0.2", "10.0.0.2"));
  first.advertised = "10.1.0.2";
  EXPECT_THAT(Place({{"z"}, first}).Each(&v1::Ticket::store_address),
              ElementsAre("10.1.0.2", "10.1.0.2"));
}

}  // namespace
}  // namespace ptlaunch::coordinator
