#include "lib/topology/layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace ptlaunch::topology {
namespace {

using ::testing::ElementsAre;

Layout RandomLayout(unsigned seed) {
  std::mt19937 random(seed);
  const auto draw = [&](int most) { return static_cast<int>(1 + (random() % most)); };
  while (true) {
    std::vector<std::string> axes = {"tp", "cp", "ep", "dp", "pp"};
    std::ranges::shuffle(axes, random);
    Spec spec{.pp = draw(3), .cp = draw(2), .ep = draw(3), .order = axes[0]};
    for (size_t i = 1; i < axes.size(); ++i) spec.order += "-" + axes[i];
    spec.tp_mode = std::array{"", "1d", "2d", "2.5d", "3d", "sequence"}[seed % 6];
    spec.tp = draw(9);
    spec.tp_depth = spec.tp_mode == "2.5d" ? draw(2) : 0;
    spec.mics_shard_size = draw(5) - 1;
    spec.mics_hierarchical = spec.mics_shard_size > 0;
    if (auto layout = Layout::Create(spec, spec.tp * spec.pp * spec.cp * draw(6), draw(2)))
      return *layout;
  }
}

void ExpectPartition(const Group& group, int world_size) {
  SCOPED_TRACE(group.name());
  std::map<int, std::vector<int>> by_index;
  for (int rank = 0; rank < world_size; ++rank) by_index[group.Index(rank)].push_back(rank);
  ASSERT_EQ(std::ssize(by_index) * group.size(), world_size);
  ASSERT_EQ(by_index.rbegin()->first + 1, std::ssize(by_index));
  for (const auto& [index, members] : by_index) {
    for (int place = 0; place < std::ssize(members); ++place) {
      const int rank = members[place];
      ASSERT_EQ(group.Members(rank), members);
      ASSERT_EQ(group.RankIn(rank), place);
      ASSERT_EQ(group.Next(rank), members[(place + 1) % members.size()]);
      ASSERT_EQ(group.Previous(group.Next(rank)), rank);
      ASSERT_EQ(group.IsFirst(rank), rank == members.front());
      ASSERT_EQ(group.IsLast(rank), rank == members.back());
    }
  }
  int highest = 0;  // Of all groups that start below the boundary.
  for (int boundary = 1; boundary < world_size; ++boundary) {
    highest = std::max(highest, by_index[group.Index(boundary - 1)].back());
    ASSERT_EQ(group.Straddles(boundary), highest >= boundary);
  }
}

TEST(Layout, EveryFamilyPartitionsTheWorld) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Layout layout = RandomLayout(seed);
    std::vector<std::string> names;
    for (const Group& group : layout.groups()) {
      ExpectPartition(group, layout.world_size());
      names.push_back(group.name());
    }
    EXPECT_EQ(names, GroupNames(layout.spec()));
    ExpectPartition(layout.Product(std::array<std::string_view, 2>{"pp", "ep"}).value(),
                    layout.world_size());
  }
}

TEST(Layout, ExpertsAndShardsStayWithinAStage) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    const Layout layout = RandomLayout(seed);
    const Group& pp = *layout.Find("pp");
    for (const Group& group : layout.groups()) {
      if (group.name() == "world" || group.name() == "pp" || group.name() == "model") continue;
      for (int rank = 0; rank < layout.world_size(); ++rank) {
        ASSERT_EQ(pp.RankIn(group.Next(rank)), pp.RankIn(rank))
            << group.name() << ", seed " << seed;
      }
    }
  }
}

TEST(Layout, MultipliesAxesOfOneGrid) {
  const Layout layout = Layout::Create({.tp = 2, .pp = 2, .order = "tp-pp-dp"}, 8).value();
  const auto product = [&](std::vector<std::string_view> axes) { return layout.Product(axes); };
  EXPECT_THAT(product({"dp", "tp"}).value().Members(2), ElementsAre(2, 3, 6, 7));
  EXPECT_TRUE(product({"tp", "pp"}).value().SameAs(*layout.Find("model")));
  EXPECT_FALSE(product({"cp", "ep"}));
  EXPECT_FALSE(product({"tp", "tp"}));
}

TEST(Layout, KnowsTheEndsOfAVirtualPipeline) {
  const Layout layout = Layout::Create({.pp = 2, .virtual_pp = 3}, 2).value();
  EXPECT_TRUE(layout.IsFirstStage(0, 0));
  EXPECT_FALSE(layout.IsFirstStage(0, 1));
  EXPECT_FALSE(layout.IsFirstStage(1, 0));
  EXPECT_TRUE(layout.IsLastStage(1, 2));
  EXPECT_FALSE(layout.IsLastStage(1, 0));
  EXPECT_FALSE(layout.IsLastStage(0, 2));
  EXPECT_TRUE(layout.IsLastStage(1));
  const Layout flat = Layout::Create({}, 4).value();
  EXPECT_TRUE(flat.IsFirstStage(3) && flat.IsLastStage(3));
}

TEST(Layout, ReachesTheLargestWorld) {
  const Layout layout = Layout::Create({.tp = 8, .pp = 16}, kMaxWorldSize).value();
  EXPECT_EQ(layout.Find("pp")->Next(kMaxWorldSize - 1), (kMaxWorldSize / 16) - 1);
  EXPECT_EQ(layout.TensorSeed(kMaxWorldSize - 1), 1024 + 7 + (1024 * 15));
}

}  // namespace
}  // namespace ptlaunch::topology
