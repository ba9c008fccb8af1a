#include "agent/core/flush_limit.h"

#include "gtest/gtest.h"
#include "lib/failure/cause.h"

namespace ptlaunch::agent {
namespace {

using absl::Seconds;

TEST(FlushLimit, AfterASuccessOnlyASignalEndsTheWait) {
  FlushLimit limit(Seconds(30), /*is_interactive=*/false);
  limit.Begin(Seconds(0), FlushLimit::OutcomeOf(std::nullopt));
  EXPECT_FALSE(limit.IsOver(Seconds(9000), 0));
  limit.Shorten(Seconds(9000), Seconds(1));
  EXPECT_TRUE(limit.IsOver(Seconds(9001), 1));
}

TEST(FlushLimit, AfterAFailureASlowReaderIsServedAndAStalledOneIsNot) {
  FlushLimit limit(Seconds(30), /*is_interactive=*/false);
  EXPECT_FALSE(limit.IsOver(Seconds(100), 0));
  limit.Begin(Seconds(100), FlushLimit::OutcomeOf(HostWasLost()));
  EXPECT_FALSE(limit.IsOver(Seconds(129), 1));
  EXPECT_FALSE(limit.IsOver(Seconds(158), 1));
  EXPECT_TRUE(limit.IsOver(Seconds(159), 1));
}

TEST(FlushLimit, NeitherASlowDiskNorAPersonCountsAsAStalledReader) {
  FlushLimit disk(Seconds(30), /*is_interactive=*/false);
  FlushLimit person(Seconds(30), /*is_interactive=*/true);
  disk.Begin(Seconds(0), FlushLimit::OutcomeOf(HostWasLost()));
  person.Begin(Seconds(0), FlushLimit::OutcomeOf(HostWasLost()));
  for (const auto now : {Seconds(100), Seconds(200)}) {
    EXPECT_FALSE(disk.IsOver(now, std::nullopt));
    EXPECT_FALSE(person.IsOver(now, 0));
  }
}

TEST(FlushLimit, AfterAStopEvenASlowReaderIsGivenUpOn) {
  FlushLimit limit(Seconds(30), /*is_interactive=*/false);
  limit.Begin(Seconds(0), FlushLimit::OutcomeOf(StopRequested()));
  EXPECT_FALSE(limit.IsOver(Seconds(29), 1));
  EXPECT_TRUE(limit.IsOver(Seconds(30), 2));
}

}  // namespace
}  // namespace ptlaunch::agent
