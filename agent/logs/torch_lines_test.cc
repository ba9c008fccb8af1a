#include "agent/logs/torch_lines.h"

#include "gtest/gtest.h"

namespace ptlaunch::agent {
namespace {

constexpr const char* kTimeout =
    "[rank0]:[E1229 04:29:10.171787252 ProcessGroupNCCL.cpp:689] [Rank 0] Watchdog caught "
    "collective operation timeout: WorkNCCL(SeqNum=6)\n";
constexpr const char* kFrame = "frame #0: c10::Error::Error() + 0x9d (0x7f3c in /lib/libc10.so)\n";

TEST(TorchLines, TheWatchdogsLinesAreNoProgressUnlessOtherLinesComeWithThem) {
  EXPECT_TRUE(
      IsWatchdogOutput(std::string(kTimeout) + "#0 all_reduce from train.py:3\n\n" + kFrame));
  EXPECT_FALSE(IsWatchdogOutput(std::string(kTimeout) + "step 5\n"));
  for (const char* text : {"\n", "#1 of 5\n", "frame #7 decoded\n", "[1] ProcessGroupNCCL.cpp:\n"})
    EXPECT_FALSE(IsWatchdogOutput(text)) << text;
  EXPECT_TRUE(ReportsNcclTimeout(kTimeout));
}

TEST(TorchLines, OnlyWholeLinesOfCppFramesAreDropped) {
  std::string text =
      std::string("Error: x\n") + kFrame + "[rank3]: " + kFrame + "frame #7 decoded\nframe #1: f";
  DropCppFrames(text);
  EXPECT_EQ(text, "Error: x\nframe #7 decoded\nframe #1: f");
}

}  // namespace
}  // namespace ptlaunch::agent
