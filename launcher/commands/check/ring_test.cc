#include "launcher/commands/check/ring.h"

#include <map>

#include "gtest/gtest.h"

namespace ptlaunch::check {
namespace {

TEST(Ring, EachPairMeetsInExactlyOneRound) {
  for (int hosts = 3; hosts < 10; ++hosts) {
    std::map<int, std::vector<int>> rounds_by_pair;
    for (int round = 0; round < RoundsFor(hosts); ++round) {
      for (int host = 0; host < hosts; ++host) {
        if (const auto pair = PairOf(host, hosts, round)) rounds_by_pair[*pair].push_back(round);
      }
    }
    ASSERT_EQ(rounds_by_pair.size(), hosts);
    for (const auto& [pair, rounds] : rounds_by_pair)
      EXPECT_EQ(rounds, std::vector(2, rounds.front())) << "pair " << pair << " of " << hosts;
  }
}

TEST(Ring, NamesAHostOnlyIfBothOfItsPartnersAreGood) {
  const auto bad = [](const std::vector<double>& speeds) { return FindBadHosts(speeds); };
  EXPECT_EQ(bad({9, 0, 0}), std::vector{2});
  EXPECT_EQ(bad({1, 9, 9, 1}), std::vector{0});
  EXPECT_EQ(bad({0, 0, 9, 0, 0, 9}), (std::vector{1, 4}));
  EXPECT_TRUE(bad({0, 0, 0}).empty()) << "a fault that all share";
  EXPECT_TRUE(bad({9, 0, 9, 9}).empty()) << "one bad pair has two suspects";
  EXPECT_TRUE(bad({0, 0, 0, 9, 9}).empty()) << "two bad neighbours";
  EXPECT_TRUE(bad({9, 3, 3}).empty()) << "merely slower";
}

}  // namespace
}  // namespace ptlaunch::check
