// Switches off one guard of the protocol at a time, and expects the simulator to notice.
#include "lib/job/guards.h"

#include <optional>
#include <string_view>

#include "gtest/gtest.h"
#include "tests/protocol/checkpoints.h"
#include "tests/protocol/partitions.h"
#include "tests/protocol/simulation.h"

namespace ptlaunch {
namespace {

std::optional<Guard> switched_off;

bool SomeSeedBreaks(std::string_view promise, Guard without) {
  switched_off = without;
  for (uint32_t seed = 0; seed < 5000; ++seed) {
    if (Simulate(seed).violation.contains(promise)) return true;
  }
  return false;
}

// Such seeds are rare, so the search starts at one that is known. A change to the simulator may
// make that seed harmless, and the search then goes on from there.
bool SomePartitionBreaks(Guard without, uint32_t known_seed) {
  switched_off = without;
  for (uint32_t seed = known_seed; seed < 30000; ++seed) {
    if (SimulatePartitions(seed).violation.contains("two coordinators")) return true;
  }
  return false;
}

bool SomeCheckpointBreaks(std::string_view promise, Guard without) {
  switched_off = without;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    if (SimulateCheckpoints(seed).violation.contains(promise)) return true;
  }
  return false;
}

TEST(Guards, KeepCheckpointsSound) {
  EXPECT_TRUE(SomeCheckpointBreaks("ranks disagree", Guard::kAllVerifyBeforeAnyRestores));
  EXPECT_TRUE(SomeCheckpointBreaks("too many saves were lost", Guard::kKeepTheSafeCheckpoint));
}

TEST(Guards, KeepCoordinatorsApart) {
  EXPECT_TRUE(SomePartitionBreaks(Guard::kSilenceNeedsMajority, 61));
  EXPECT_TRUE(SomePartitionBreaks(Guard::kRememberLostNodes, 913));
  EXPECT_TRUE(SomePartitionBreaks(Guard::kOutnumberedSideWaits, 4302));
}

TEST(Guards, KeepGenerationsApart) {
  EXPECT_TRUE(SomeSeedBreaks("two generations at once", Guard::kWaitForOlderWorkers));
  EXPECT_TRUE(SomeSeedBreaks("two generations at once", Guard::kWaitForFormerMembers));
  EXPECT_TRUE(SomeSeedBreaks("charged twice", Guard::kIgnoreReportsOfOtherGenerations));
}

TEST(Guards, MakeNodesExitAlike) {
  EXPECT_TRUE(SomeSeedBreaks("disagree on the result", Guard::kHostOutstaysTheOthers));
}

TEST(Guards, KeepRunsApart) {
  EXPECT_TRUE(SomeSeedBreaks("the verdict of the dead one", Guard::kCheckThatTheJobLives));
  EXPECT_TRUE(SomeSeedBreaks("displaced the live one", Guard::kTellRunsApart));
}

}  // namespace

bool IsOn(Guard guard) { return guard != switched_off; }

}  // namespace ptlaunch
