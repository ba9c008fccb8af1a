#include "agent/logs/error_file.h"

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace ptlaunch::agent {
namespace {

TEST(ErrorFile, ReadsBothShapes) {
  const v1::Evidence nested = ParseErrorFile(
      R"({"message": {"message": "E: x", "extraInfo": {"py_callstack": "tb", "timestamp": "17"}}})");
  EXPECT_EQ(nested.error_message(), "E: x");
  EXPECT_EQ(nested.traceback(), "tb");
  EXPECT_EQ(nested.error_time(), 17);
  const v1::Evidence flat = ParseErrorFile(R"({"message": "E: y", "timestamp": 18})");
  EXPECT_EQ(flat.error_message(), "E: y");
  EXPECT_EQ(flat.error_time(), 18);
}

TEST(ErrorFile, DamagedFilesGiveNothing) {
  const std::string deep = std::string(1'000'000, '[') + std::string(1'000'000, ']');
  for (const char* content :
       {"", R"({"message": {"mess)", "[1]", R"({"message": [{}]})", "\xff", deep.c_str()}) {
    EXPECT_EQ(ParseErrorFile(content).ByteSizeLong(), 0U);
  }
}

TEST(ErrorFile, WritesOutputThatIsNotUtf8) {
  v1::Cause cause;
  cause.set_kind(v1::Cause::WORKER_SIGNALLED);
  cause.set_signal(9);
  cause.mutable_evidence()->set_stderr_tail("\"\xff");
  const std::string content = FormatErrorFile(cause, 5);
  EXPECT_THAT(content, testing::HasSubstr(R"("errorCode":-9)"));
  EXPECT_EQ(ParseErrorFile(content).traceback(), "\"\uFFFD");
}

}  // namespace
}  // namespace ptlaunch::agent
