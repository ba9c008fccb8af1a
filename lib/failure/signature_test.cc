#include "lib/failure/signature.h"

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

std::string Of(const std::string& output, int exit_code = 1) {
  v1::Cause cause;
  cause.set_exit_code(exit_code);
  cause.mutable_evidence()->set_stderr_tail(output);
  return SignatureOf(cause);
}

TEST(Signature, IgnoresWhatDiffersFromRankToRank) {
  EXPECT_EQ(Of("[rank0]: KeyError: <object at 0x7f6c>"),
            Of("[rank11]: KeyError: <object at 0xfe>"));
  EXPECT_EQ(Of("OSError: no file /tmp/abc"), Of("step 9\nOSError: no file /tmp/xyz\nbye"));
  EXPECT_EQ(Of("KeyError: 'first name'"), Of("KeyError: 'last word'"));
  EXPECT_EQ(Of("ValueError: bad id 3fa8-e"), Of("ValueError: bad id c0de-a"));
}

TEST(Signature, TellsKindsOfErrorApart) {
  EXPECT_NE(Of("KeyError: 1"), Of("ValueError: 1"));
  EXPECT_NE(Of("RuntimeError: CUDA error: launch failure"), Of("RuntimeError: shape is invalid"));
  EXPECT_NE(Of("", 1), Of("", 2));
}

}  // namespace
}  // namespace ptlaunch
