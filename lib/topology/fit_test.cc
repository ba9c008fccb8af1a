#include "lib/topology/fit.h"

#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace ptlaunch::topology {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<Node> Hosts(const std::vector<int>& sizes) {
  std::vector<Node> nodes;
  nodes.reserve(sizes.size());
  for (const int size : sizes) nodes.push_back({"h" + std::to_string(nodes.size()), size});
  return nodes;
}

std::string Refusal(const Spec& spec, const std::vector<int>& sizes) {
  return Fit(spec, Hosts(sizes)).error_or(Error{}).text;
}

TEST(Fit, NamesTheSizesThatWould) {
  EXPECT_EQ(Refusal({.tp = 3}, {8, 8}),
            "--tp 3 does not divide 16 ranks (2 nodes x 8); sizes that fit: 1, 2, 4, 8, 16");
  EXPECT_EQ(Refusal({.tp = 2, .pp = 4}, {8, 4}),
            "--pp 4 does not divide the 6 left by --tp 2 of 12 ranks (2 nodes of 4 to 8); sizes "
            "that fit: 1, 2, 3, 6");
  EXPECT_THAT(Refusal({.tp = 9, .tp_mode = "2d"}, {8, 8}), HasSubstr("sizes that fit: 1, 4, 16"));
  EXPECT_THAT(Refusal({.tp = 8, .tp_mode = "2d"}, {8}), HasSubstr("needs; sizes that fit: 1, 4"));
  EXPECT_THAT(Refusal({.tp = 3, .pp = 3}, {4}), HasSubstr("if others change too: 1, 2, 4"));
  EXPECT_THAT(Refusal({.tp = 2, .dp = 3}, {8}), HasSubstr("--dp 3 is not the 4 that"));
  EXPECT_THAT(Refusal({.tp = 2, .order = "tp"}, {8}), HasSubstr("leaves out dp"));
  EXPECT_THAT(Refusal({.tp = 2, .order = "dp"}, {8}), HasSubstr("leaves out tp"));
  EXPECT_THAT(Refusal({.order = "dp-dp"}, {8}), HasSubstr("at most once"));
  EXPECT_THAT(Refusal({.mics_shard_size = 4, .mics_hierarchical = true}, {4, 4, 4, 4}),
              HasSubstr("on one host of 16 ranks (4 nodes x 4), which --mics-hierarchical cannot "
                        "use; sizes that fit: 8, 16"));
  EXPECT_THAT(Refusal({}, {kMaxWorldSize, kMaxWorldSize}),
              HasSubstr("a job has 1 to 16777216 ranks"));
}

TEST(Fit, MicsSplitsDpAndCountsAgentsOfOneHostTogether) {
  const Spec spec{.tp = 2, .mics_shard_size = 4, .mics_hierarchical = true};
  const std::vector<Node> nodes = {{"a", 1}, {"a", 3}, {"b", 4}};
  const Layout layout = Fit(spec, nodes).value();
  EXPECT_THAT(layout.Find("mics_shard")->Members(3), ElementsAre(1, 3, 5, 7));
  EXPECT_THAT(layout.Find("mics_intra_node")->Members(3), ElementsAre(1, 3));
  EXPECT_THAT(layout.Find("mics_inter_node")->Members(3), ElementsAre(3, 7));
}

TEST(Fit, DevicesPerNodeOverridesTheHosts) {
  const Spec spec{.mics_shard_size = kWholeAxis, .mics_hierarchical = true, .devices_per_node = 2};
  EXPECT_EQ(Fit(spec, Hosts({8})).value().mics_intra_size(), 2);
}

// What the rule means, rank by rank: every shard group has the same number of members on each of
// its hosts, and has at least two hosts. Returns that number, or 0.
int MembersPerHost(const Layout& flat, const std::vector<int>& sizes) {
  std::vector<size_t> host_of;
  for (size_t host = 0; host < sizes.size(); ++host)
    host_of.insert(host_of.end(), sizes[host], host);
  const Group& shard = *flat.Find("mics_shard");
  std::set<int> counts;
  for (int rank = 0; rank < flat.world_size(); ++rank) {
    std::map<size_t, int> by_host;
    for (const int member : shard.Members(rank)) ++by_host[host_of[member]];
    for (const auto& [host, count] : by_host) counts.insert(count);
  }
  return counts.size() == 1 && *counts.begin() < shard.size() ? *counts.begin() : 0;
}

TEST(Fit, AcceptsAHierarchyExactlyWhenItIsEven) {
  int accepted = 0;
  for (unsigned seed = 0; seed < 20000; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&](int most) { return static_cast<int>(1 + (random() % most)); };
    std::vector<int> sizes(draw(6), draw(6));
    if (draw(2) == 1) std::ranges::generate(sizes, [&] { return draw(4); });
    Spec spec{.tp = draw(3), .pp = draw(2), .mics_shard_size = draw(6)};
    const auto flat = Fit(spec, Hosts(sizes));
    if (!flat) continue;
    spec.mics_hierarchical = true;
    const auto layout = Fit(spec, Hosts(sizes));
    ASSERT_EQ(layout ? layout->mics_intra_size() : 0, MembersPerHost(*flat, sizes))
        << "seed " << seed;
    accepted += layout ? 1 : 0;
  }
  EXPECT_GT(accepted, 200);
}

TEST(SlowTensorLink, WarnsOnlyWhereTpLeavesNvlink) {
  const auto warning = [](const Spec& spec, const std::vector<Node>& nodes) {
    return SlowTensorLink(Fit(spec, nodes).value(), nodes);
  };
  EXPECT_EQ(warning({.tp = 4}, Hosts({4, 8})), "");
  EXPECT_EQ(warning({.tp = 4}, {{"a", 2}, {"a", 2}}), "");
  EXPECT_EQ(warning({.tp = 8}, {{"a", 4, "x"}, {"b", 4, "x"}}), "");
  EXPECT_THAT(warning({.tp = 4}, Hosts({4, 2, 2})), HasSubstr("crosses hosts (h1 and h2)"));
  EXPECT_THAT(warning({.tp = 8}, {{"a", 4, "x"}, {"b", 4, "y"}}),
              HasSubstr("crosses NVLink domains"));
  EXPECT_THAT(warning({.tp = 2, .order = "dp-tp"}, Hosts({4, 4})), HasSubstr("put tp first"));
}

}  // namespace
}  // namespace ptlaunch::topology
