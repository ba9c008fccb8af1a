// What PyTorch's client cannot be made to show. tests/e2e/test_store.py covers the rest with it.
#include "lib/store/key_space.h"

#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

namespace ptlaunch::store {
namespace {

using enum Opcode;
using namespace std::string_literals;

std::string Blob(const std::string& text, uint64_t size) {
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text;
}

TEST(Request, IsIncompleteUntilItsLastByte) {
  const std::string wire =
      "\x0b" + Blob("", 2) + Blob("a", 1) + Blob("", 0) + Blob("b", 1) + Blob("xy", 2);
  Request request;
  for (size_t size = 0; size < wire.size(); ++size) {
    EXPECT_EQ(ParseRequest(wire.substr(0, size), request).value(), 0U);
  }
  const std::string joined = wire + "\x07";
  EXPECT_EQ(ParseRequest(joined, request).value(), wire.size());
  EXPECT_EQ(request.blobs, (std::vector<std::string_view>{"a", "", "b", "xy"}));
}

TEST(Request, IsRefusedFromItsHeaderAlone) {
  Request request;
  EXPECT_TRUE(absl::IsUnimplemented(ParseRequest("\x13", request).status()));
  for (const std::string& wire : {"\x03" + Blob("", kMaxKeySize + 1), "\x03" + Blob("", UINT64_MAX),
                                  "\x01" + Blob("k", 1) + Blob("", kMaxValueSize + 1),
                                  "\x06" + Blob("", kMaxKeysPerRequest + 1)}) {
    EXPECT_TRUE(absl::IsOutOfRange(ParseRequest(wire, request).status()));
  }
}

TEST(Request, DialectsAreToldApart) {
  EXPECT_EQ(DetectDialect(kGreeting), Dialect::kModern);
  EXPECT_EQ(DetectDialect(kGreeting.substr(0, 4)), Dialect::kUndecided);
  EXPECT_EQ(DetectDialect("\x03" + Blob("init/", 5)), Dialect::kOld);
  EXPECT_EQ(DetectDialect("GET / HTTP/1.1"), Dialect::kJunk);
  EXPECT_EQ(DetectDialect(std::string(16, '\0')), Dialect::kJunk);
}

class KeySpaceTest : public testing::Test {
 protected:
  // Returns what the client has been sent since its last call.
  std::string Call(KeySpace::Client& client, Opcode opcode,
                   std::vector<std::string_view> blobs = {}, int64_t number = 0) {
    if (!keys_.Apply({opcode, std::move(blobs), number}, client).ok()) return "closed";
    return std::exchange(client.output, "");
  }

  KeySpace keys_{1000};
  KeySpace::Client a_, b_, c_;
};

TEST_F(KeySpaceTest, AKeyIsTickedOffForGoodAndMayBeListedTwice) {
  EXPECT_EQ(Call(a_, kWait, {"x", "y", "x"}), "");
  Call(b_, kSet, {"x", ""});
  Call(b_, kDeleteKey, {"x"});
  EXPECT_EQ(a_.output, "");
  Call(b_, kAppend, {"y", "1"});
  EXPECT_EQ(a_.output, "\0"s);
  EXPECT_EQ(keys_.TakeWoken(), std::vector{&a_});
}

TEST_F(KeySpaceTest, ACancelledOrReplacedWaitIsNeverAnswered) {
  Call(a_, kWait, {"x"});
  EXPECT_EQ(Call(a_, kCancelWait), "\1");
  Call(b_, kWait, {"x"});
  Call(b_, kWait, {"y"});
  Call(c_, kSet, {"x", "1"});
  EXPECT_EQ(a_.output + b_.output, "");
}

TEST_F(KeySpaceTest, AWakeUpThatWinsTheRaceComesBeforeTheCancel) {
  Call(a_, kWait, {"x"});
  Call(b_, kSet, {"x", "1"});
  EXPECT_EQ(Call(a_, kCancelWait), "\0\1"s);
}

TEST_F(KeySpaceTest, ACompareSetThatStoresNothingWakesNobody) {
  Call(a_, kWait, {"x"});
  EXPECT_EQ(Call(b_, kCompareSet, {"x", "old", "new"}), Blob("old", 3));
  EXPECT_EQ(a_.output, "");
}

TEST_F(KeySpaceTest, APushWakesTheLongestWaiterOnly) {
  Call(a_, kWait, {"q"});
  Call(b_, kWait, {"q"});
  Call(c_, kQueuePush, {"q", "1"});
  EXPECT_EQ(a_.output, "\0"s);
  EXPECT_EQ(b_.output, "");
}

TEST_F(KeySpaceTest, AddReadsNumbersAsPyTorchDoes) {
  Call(a_, kSet, {"n", "12abc"});
  EXPECT_EQ(Call(a_, kAdd, {"n"}, 1), Blob("", 13));
  Call(a_, kSet, {"n", "abc"});
  EXPECT_EQ(Call(a_, kAdd, {"n"}, 1), "closed");
}

TEST_F(KeySpaceTest, AFullStoreRefusesAndKeepsWhatItHas) {
  const std::string value(600, 'v');
  EXPECT_EQ(Call(a_, kSet, {"x", value}), "");
  EXPECT_EQ(Call(a_, kSet, {"x", value}), "");
  EXPECT_EQ(Call(a_, kAppend, {"x", value}), "closed");
  EXPECT_EQ(Call(a_, kQueuePush, {"q", value}), "closed");
  EXPECT_EQ(Call(a_, kGet, {"x"}), Blob(value, value.size()));
  Call(a_, kDeleteKey, {"x"});
  EXPECT_EQ(Call(a_, kQueuePush, {"q", value}), "");
}

}  // namespace
}  // namespace ptlaunch::store
