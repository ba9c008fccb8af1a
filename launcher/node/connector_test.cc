#include "launcher/node/connector.h"

#include "gtest/gtest.h"

namespace ptlaunch::node {
namespace {

using absl::Milliseconds;
using absl::Seconds;

Rendezvous TwoNodes(std::optional<bool> is_host = std::nullopt) {
  return {.min_nodes = 2, .max_nodes = 2, .endpoint = {"Node1", 1}, .is_host = is_host};
}

Role RoleOf(const Rendezvous& rendezvous, const std::string& hostname) {
  return std::get<DialAfter>(Connector(rendezvous, hostname, 1).Handle({}, Begin{}).at(0)).role;
}

bool GivesUp(const std::vector<Effect>& effects) {
  return effects.size() == 1 && std::holds_alternative<agent::Event>(effects[0]) &&
         std::holds_alternative<agent::CannotGoOn>(std::get<agent::Event>(effects[0]));
}

TEST(Connector, TheUsersChoiceOfHostGoesAheadOfTheName) {
  EXPECT_EQ(RoleOf({}, "any"), Role::kHost);
  EXPECT_EQ(RoleOf(TwoNodes(), "node1"), Role::kHost);
  EXPECT_EQ(RoleOf(TwoNodes(), "node2"), Role::kHostIfOwnAddress);
  EXPECT_EQ(RoleOf(TwoNodes(false), "node1"), Role::kJoin);
  EXPECT_EQ(RoleOf(TwoNodes(true), "node2"), Role::kHost);
}

TEST(Connector, BacksOffToASecondUntilTheCoordinatorAnswers) {
  Connector connector(TwoNodes(), "node2", 1);
  const auto delay = [&](const Event& event) {
    return std::get<DialAfter>(connector.Handle({}, event).back()).delay;
  };
  for (int i = 0; i < 20; ++i) EXPECT_LE(delay(DialFailed{absl::NotFoundError("")}), Seconds(1));
  connector.Handle({}, DialSucceeded{});
  EXPECT_GE(delay(StreamEnded{}), Milliseconds(500));
  connector.Handle({}, DialSucceeded{});
  connector.Handle({}, DirectiveCame{});
  EXPECT_LE(delay(agent::Redial{}), Milliseconds(20));
  EXPECT_TRUE(connector.Handle({}, agent::Redial{}).empty()) << "it is dialling already";
}

TEST(Connector, ASurvivorOfALostHostDialsMoreOftenTheSmallerItsJobIs) {
  const auto delay_after_outage = [](const Rendezvous& rendezvous) {
    Connector connector(rendezvous, "node2", 1);
    connector.Handle({}, DialSucceeded{});
    connector.Handle({}, DirectiveCame{});
    const DialFailed refused{absl::NotFoundError("")};
    for (int i = 0; i < 20; ++i) connector.Handle({}, refused);
    return std::get<DialAfter>(connector.Handle({}, refused).back()).delay;
  };
  EXPECT_LE(delay_after_outage(TwoNodes()), Milliseconds(100));
  EXPECT_GE(delay_after_outage({.max_nodes = 1000}), Milliseconds(500));
  EXPECT_GE(delay_after_outage({.max_nodes = 2, .uses_daemon = true}), Milliseconds(500));
}

TEST(Connector, WaitsTwoSecondsForAPortThatIsHeld) {
  Connector connector(TwoNodes(), "node1", 1);
  const DialFailed held{absl::AlreadyExistsError("in use")};
  EXPECT_FALSE(GivesUp(connector.Handle(Seconds(5), held)));
  EXPECT_FALSE(GivesUp(connector.Handle(Seconds(6), held)));
  EXPECT_TRUE(GivesUp(connector.Handle(Seconds(7), held)));
}

TEST(Connector, ASecondHostGivesWayUnlessItsJobHasStarted) {
  for (const bool started : {false, true}) {
    Connector connector(TwoNodes(true), "node2", 1);
    EXPECT_TRUE(std::holds_alternative<ProbeAfter>(
        connector.Handle({}, DialSucceeded{.hosts = true}).back()));
    EXPECT_EQ(std::get<ProbeAfter>(connector.Handle({}, ProbeFound::kNobody).at(0)).delay,
              Seconds(1));
    connector.Handle({}, DirectiveCame{started});
    EXPECT_EQ(GivesUp(connector.Handle({}, ProbeFound::kAnotherCoordinator)), !started);
  }
}

// A node takes the endpoint, is sent on to a successor, and then finds the successor's port closed.
bool Reclaims(const Rendezvous& rendezvous, bool is_leaving) {
  const HostPort successor{"node2", 2};
  v1::Succession succession;
  succession.set_on_new_node(true);
  Connector connector(rendezvous, "node1", 1);
  connector.Handle({}, Begin{});
  connector.Handle({}, DialSucceeded{.hosts = true});
  connector.Handle({}, DirectiveCame{.moved = successor});
  connector.Handle({}, DialSucceeded{.peer = successor});
  connector.Handle({}, DirectiveCame{.succession = succession});
  connector.Handle({}, StreamEnded{});
  const auto effects = connector.Handle({}, DialFailed{absl::NotFoundError("")}, is_leaving);
  return std::get<DialAfter>(effects.back()).takeover.has_value();
}

TEST(Connector, ReclaimsOnlyAJobThatNewNodesCouldSave) {
  EXPECT_TRUE(Reclaims(TwoNodes(), /*is_leaving=*/false));
  EXPECT_FALSE(Reclaims(TwoNodes(), /*is_leaving=*/true));
  Rendezvous closed = TwoNodes();
  closed.total_nodes = 3;
  EXPECT_FALSE(Reclaims(closed, /*is_leaving=*/false));
}

}  // namespace
}  // namespace ptlaunch::node
