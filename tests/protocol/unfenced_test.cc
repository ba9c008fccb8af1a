// Linked with a coordinator from which the BUILD file has removed the check of a report's
// generation.
#include "gtest/gtest.h"
#include "tests/protocol/simulation.h"

namespace ptlaunch {
namespace {

TEST(Simulation, NoticesAMissingFence) {
  uint32_t seed = 0;
  while (seed < 1000 && Simulate(seed).violation.empty()) ++seed;
  EXPECT_LT(seed, 1000);
}

}  // namespace
}  // namespace ptlaunch
