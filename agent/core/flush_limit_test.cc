#include "agent/core/flush_limit.h"

#include "gtest/gtest.h"
#include "lib/failure/cause.h"

namespace ptlaunch::agent {
namespace {

using absl::Seconds;

TEST(FlushLimit, AfterASuccessOnlyASignalEndsTheWait) {
  FlushLimit limit(Seconds(30));
  limit.Begin(Seconds(0), std::nullopt);
  EXPECT_FALSE(limit.IsOver(Seconds(9000), 0));
  limit.Shorten(Seconds(9000), Seconds(1));
  EXPECT_TRUE(limit.IsOver(Seconds(9001), 1));
}

TEST(FlushLimit, AfterAFailureASlowReaderIsServedAndAStalledOneIsNot) {
  FlushLimit limit(Seconds(30));
  EXPECT_FALSE(limit.IsOver(Seconds(100), 0));
  limit.Begin(Seconds(100), HostWasLost());
  EXPECT_FALSE(limit.IsOver(Seconds(129), 1));
  EXPECT_FALSE(limit.IsOver(Seconds(158), 1));
  EXPECT_TRUE(limit.IsOver(Seconds(159), 1));
}

TEST(FlushLimit, AfterAStopEvenASlowReaderIsGivenUpOn) {
  FlushLimit limit(Seconds(30));
  limit.Begin(Seconds(0), StopRequested());
  EXPECT_FALSE(limit.IsOver(Seconds(29), 1));
  EXPECT_TRUE(limit.IsOver(Seconds(30), 2));
}

}  // namespace
}  // namespace ptlaunch::agent
