#include "lib/rpc/zip.h"

#include "gtest/gtest.h"

namespace ptlaunch::rpc {
namespace {

v1::AgentState ZippedWithFrameOf(size_t size) {
  v1::AgentState state;
  state.add_stacks()->add_frames(std::string(size, 'x'));
  return Zip(state);
}

TEST(Zip, AStateComesBackWhole) {
  v1::AgentState state = ZippedWithFrameOf(1 << 20);
  EXPECT_LT(state.ByteSizeLong(), 10'000);
  ASSERT_TRUE(Unzip(state));
  EXPECT_EQ(state.stacks(0).frames(0).size(), 1 << 20);
}

TEST(Zip, JunkAndContentOverTheLimitAreRefused) {
  v1::AgentState state = ZippedWithFrameOf(kMaxStateSize);
  EXPECT_FALSE(Unzip(state));
  state.set_zipped("junk");
  EXPECT_FALSE(Unzip(state));
}

}  // namespace
}  // namespace ptlaunch::rpc
