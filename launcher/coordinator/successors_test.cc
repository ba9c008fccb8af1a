#include "launcher/coordinator/successors.h"

#include "gtest/gtest.h"

namespace ptlaunch::coordinator {
namespace {

// A job needs 3 of its 5 nodes, and node 1 hosts the coordinator. Returns what node 2 is told once
// `lost` of the other nodes have fallen silent.
v1::Succession AfterSilenceOf(int lost) {
  Config config{.host = AgentId{1}};
  config.settings.set_min_nodes(3);
  Roster roster(config.settings);
  Successors successors(config);
  for (uint64_t id = 1; id <= 5; ++id) {
    v1::AgentState state;
    state.mutable_node()->set_agent_id(id);
    state.mutable_node()->set_standby_port(100);
    Node& node = roster.Add(state);
    roster.SetStream(node, StreamId{id});
    successors.NoteJoined(node);
  }
  successors.Update({}, roster, /*may_restart=*/true, /*may_succeed=*/true);
  for (uint64_t id = 5; lost > 0; --id, --lost) {
    Node& node = *roster.Find(AgentId{id});
    successors.NoteGone({}, node, /*lost=*/true);
    roster.Remove(node);
  }
  successors.Update({}, roster, /*may_restart=*/true, /*may_succeed=*/true);
  return successors.For(*roster.Find(AgentId{2})).value_or(v1::Succession());
}

TEST(Successors, AJobWithNoNodeToSpareMayBeReclaimedUnlessItIsOutnumbered) {
  EXPECT_TRUE(AfterSilenceOf(1).on_loss());
  EXPECT_FALSE(AfterSilenceOf(1).on_new_node());
  EXPECT_TRUE(AfterSilenceOf(2).on_new_node());
  EXPECT_FALSE(AfterSilenceOf(3).on_new_node());
}

}  // namespace
}  // namespace ptlaunch::coordinator
