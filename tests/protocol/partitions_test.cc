#include "tests/protocol/partitions.h"

#include <cstdlib>

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

TEST(Partitions, NoSeedBreaksAPromise) {
  const char* wanted = std::getenv("SIMULATION_SEEDS");
  const uint32_t seeds = wanted == nullptr ? 1000 : std::strtoul(wanted, nullptr, 10);
  uint32_t with_takeover = 0;
  uint32_t with_reclaim = 0;
  uint32_t with_eviction = 0;
  for (uint32_t seed = 0; seed < seeds; ++seed) {
    const PartitionResult result = SimulatePartitions(seed);
    ASSERT_EQ(result.violation, "") << "seed " << seed << "\n" << result.transcript.substr(0, 9000);
    with_takeover += result.takeovers > 0 ? 1 : 0;
    with_reclaim += result.reclaims > 0 ? 1 : 0;
    with_eviction += result.evictions > 0 ? 1 : 0;
  }
  EXPECT_GT(with_takeover, seeds / 4) << "the storm is too mild to test anything";
  EXPECT_GE(with_reclaim, seeds / 200);
  EXPECT_GT(with_eviction, seeds / 8);
}

// In these seeds, a new node joins one side of a partition that has just healed.
TEST(Partitions, RareSeeds) {
  for (const uint32_t seed : {4302, 7174, 19161, 75240})
    EXPECT_EQ(SimulatePartitions(seed).violation, "") << "seed " << seed;
}

TEST(Partitions, ASeedReplays) {
  EXPECT_EQ(SimulatePartitions(7).transcript, SimulatePartitions(7).transcript);
}

}  // namespace
}  // namespace ptlaunch
