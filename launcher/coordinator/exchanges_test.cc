#include "launcher/coordinator/exchanges.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/job/capabilities.h"

namespace ptlaunch::coordinator {
namespace {

using absl::Seconds;
using ::testing::SizeIs;

constexpr int kWorld = 32;

class ExchangesTest : public testing::Test {
 protected:
  static AgentId AgentOf(int rank) { return AgentId{static_cast<uint64_t>(rank) + 1}; }

  // Each rank is a node. An empty key shows that the node has its answer.
  void Offer(int rank, const std::string& key, const std::string& purpose = "p",
             const std::string& payload = "") {
    v1::AgentState state;
    state.mutable_node()->set_agent_id(rank + 1);
    state.mutable_node()->set_nproc(1);
    state.mutable_node()->set_capabilities(rank == 1 ? 0 : kCapabilities);
    if (!key.empty()) {
      v1::Offer& offer = *state.add_offers();
      offer.set_key(key);
      offer.set_rank(rank);
      offer.add_strides(1);
      offer.add_sizes(kWorld);
      offer.set_purpose(purpose);
      offer.set_timeout_ms(10'000);
      offer.set_payload(payload);
    }
    v1::Ticket ticket;
    ticket.set_base_rank(rank);
    ticket.set_world_size(kWorld);
    exchanges_.Update({}, state, ticket);
  }

  v1::Answer AnswerOf(int rank) {
    return rpc::SplitDirective{{}, exchanges_.AnswersFor(AgentOf(rank))}.Whole().answers(0);
  }

  Exchanges exchanges_;
};

TEST_F(ExchangesTest, ALargeAnswerIsSharedAndGoesToAFewNodesAtATime) {
  for (int rank = 0; rank < kWorld; ++rank) Offer(rank, "k", "p", std::string(128 << 10, 'a'));
  ASSERT_THAT(exchanges_.TakeWoken({}), SizeIs(4));
  EXPECT_EQ(exchanges_.AnswersFor(AgentOf(0)), exchanges_.AnswersFor(AgentOf(2)));
  EXPECT_EQ(AnswerOf(0).packed_size(), 128 << 10);
  EXPECT_THAT(AnswerOf(1).payloads(), SizeIs(kWorld)) << "this node cannot unpack";
  EXPECT_THAT(exchanges_.AnswersFor(AgentOf(4)), SizeIs(0));
  Offer(0, "");
  EXPECT_THAT(exchanges_.TakeWoken({}), SizeIs(1));
}

TEST_F(ExchangesTest, TheDelayThatFrozenNodesCauseDoesNotAddUp) {
  for (int rank = 0; rank < kWorld; ++rank) Offer(rank, "k", "p", std::string(256 << 10, 'a'));
  for (absl::Duration now; now <= Seconds(2.5); now += kTickInterval) {
    exchanges_.Expire(now);
    exchanges_.TakeWoken(now);
  }
  EXPECT_THAT(exchanges_.AnswersFor(AgentOf(kWorld - 1)), SizeIs(1));
}

TEST_F(ExchangesTest, NodesThatWereMerelySlowLeaveThePaceAsItWas) {
  for (int rank = 0; rank < kWorld; ++rank) Offer(rank, "k", "p", std::string(128 << 10, 'a'));
  ASSERT_THAT(exchanges_.TakeWoken({}), SizeIs(4));
  exchanges_.Expire(Seconds(1));
  for (int rank = 0; rank < 4; ++rank) Offer(rank, "");
  EXPECT_THAT(exchanges_.TakeWoken(Seconds(1)), SizeIs(4));
}

TEST_F(ExchangesTest, AFailureIsForgottenOnceEveryMemberHasIt) {
  for (int rank = 0; rank < kWorld; ++rank) Offer(rank, "k", rank == 1 ? "other" : "p");
  EXPECT_THAT(exchanges_.TakeWoken({}), SizeIs(kWorld));
  EXPECT_EQ(AnswerOf(9).error(), "rank 0 asks for p, but rank 1 asks for other");
  for (int rank = 0; rank < kWorld; ++rank) Offer(rank, "");
  EXPECT_EQ(exchanges_.size(), 0);
}

TEST_F(ExchangesTest, FailuresThatSomeMemberNeverAsksForAreBoundedInNumberAndAge) {
  for (int call = 0; call < 2000; ++call) Offer(0, std::to_string(call));
  Offer(0, "");
  exchanges_.Expire(Seconds(10));
  EXPECT_EQ(exchanges_.size(), 1024);
  exchanges_.Expire(Seconds(20));
  EXPECT_EQ(exchanges_.size(), 0);
}

}  // namespace
}  // namespace ptlaunch::coordinator
