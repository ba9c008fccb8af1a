#include "tests/protocol/simulation.h"

#include <cstdlib>

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

TEST(Simulation, NoSeedBreaksAPromise) {
  const char* wanted = std::getenv("SIMULATION_SEEDS");
  const uint32_t seeds = wanted == nullptr ? 1000 : std::strtoul(wanted, nullptr, 10);
  uint32_t successes = 0;
  uint32_t restarted = 0;
  for (uint32_t seed = 0; seed < seeds; ++seed) {
    const SimulationResult result = Simulate(seed);
    ASSERT_EQ(result.violation, "") << "seed " << seed << "\n" << result.transcript.substr(0, 9000);
    successes += result.succeeded ? 1 : 0;
    restarted += result.generations > 1 ? 1 : 0;
  }
  EXPECT_GT(successes, seeds / 2);
  EXPECT_GT(restarted, seeds / 4) << "the storm is too mild to test anything";
}

TEST(Simulation, ASeedReplays) { EXPECT_EQ(Simulate(7).transcript, Simulate(7).transcript); }

}  // namespace
}  // namespace ptlaunch
