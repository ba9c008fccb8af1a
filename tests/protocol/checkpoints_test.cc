#include "tests/protocol/checkpoints.h"

#include <cstdlib>
#include <map>

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

TEST(Checkpoints, NoSeedBreaksAPromise) {
  const char* wanted = std::getenv("SIMULATION_SEEDS");
  const uint32_t seeds = wanted == nullptr ? 500 : std::strtoul(wanted, nullptr, 10);
  std::map<std::string, uint32_t> seen = {{"from memory\n", 0},
                                          {"the copy on a peer", 0},
                                          {"from disk", 0},
                                          {"a node joins", 0},
                                          {"checksum is wrong", 0},
                                          {"a file is damaged", 0},
                                          {"no checkpoint can be restored", 0}};
  for (uint32_t seed = 0; seed < seeds; ++seed) {
    const CheckpointResult result = SimulateCheckpoints(seed);
    ASSERT_EQ(result.violation, "") << "seed " << seed << "\n" << result.transcript;
    for (auto& [text, count] : seen) count += result.transcript.contains(text) ? 1 : 0;
  }
  for (const auto& [text, count] : seen)
    EXPECT_GE(count, seeds / 500) << "the storm is too mild to show: " << text;
}

}  // namespace
}  // namespace ptlaunch
