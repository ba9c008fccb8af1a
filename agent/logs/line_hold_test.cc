#include "agent/logs/line_hold.h"

#include "gtest/gtest.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kNow = absl::Seconds(10);

TEST(LineHold, ALineThatTwoReadsCutComesOutWhole) {
  LineHold hold;
  EXPECT_EQ(hold.Take(kNow, "one\ntw"), "one\n");
  EXPECT_EQ(hold.Take(kNow, "o"), "");
  EXPECT_EQ(hold.Take(kNow, "\nthree\n"), "two\nthree\n");
  EXPECT_EQ(hold.deadline(), std::nullopt);
}

TEST(LineHold, APromptOrARowOfDotsIsDueSoon) {
  LineHold hold;
  hold.Take(kNow, ".");
  hold.Take(kNow + absl::Milliseconds(30), ".");
  EXPECT_EQ(hold.deadline(), kNow + absl::Milliseconds(40));
  EXPECT_EQ(hold.Release(), "..");
}

TEST(LineHold, InAFloodTheRestOfALineGetsLongerButAProgressBarDoesNot) {
  LineHold hold;
  hold.Take(kNow, std::string(4000, 'x') + "\nhalf\r");
  EXPECT_EQ(hold.deadline(), kNow + absl::Seconds(1));
  hold.Take(kNow, "\n\r 10%");
  EXPECT_EQ(hold.deadline(), kNow + absl::Milliseconds(40));
  hold.Release();
  hold.Take(kNow, "20%\r");
  EXPECT_EQ(hold.deadline(), kNow + absl::Milliseconds(40));
  hold.Take(kNow, "\n(Pdb) ");
  EXPECT_EQ(hold.deadline(), kNow + absl::Milliseconds(40));
}

}  // namespace
}  // namespace ptlaunch::agent
