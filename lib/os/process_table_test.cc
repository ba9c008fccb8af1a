#include "lib/os/process_table.h"

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

TEST(ParseProcessStat, NameMayImitateTheOtherFields) {
  const Process process =
      ParseProcessStat("12 (a) Z 9 (b) S 7 8 8 0 -1 4194304 0").value_or(Process{});
  EXPECT_EQ(process.pid, 12);
  EXPECT_EQ(process.name, "a) Z 9 (b");
  EXPECT_EQ(process.parent, 7);
  EXPECT_EQ(process.group, 8);
  EXPECT_FALSE(process.exiting);
}

TEST(ParseProcessStat, SeesAnExitThatIsUnderWay) {
  EXPECT_TRUE(ParseProcessStat("12 (a) R 7 8 8 0 -1 4194308 0").value_or(Process{}).exiting);
}

TEST(ParseProcessStat, RefusesShortInput) {
  EXPECT_FALSE(ParseProcessStat(""));
  EXPECT_FALSE(ParseProcessStat("12 (a) R 7"));
}

}  // namespace
}  // namespace ptlaunch
