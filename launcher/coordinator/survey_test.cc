#include "launcher/coordinator/survey.h"

#include "gtest/gtest.h"

namespace ptlaunch::coordinator {
namespace {

using absl::Seconds;

constexpr uint64_t kId = 7;
constexpr int kMembers = 100;

v1::AgentState AnswerFrom(uint64_t agent) {
  v1::AgentState state;
  state.mutable_node()->set_agent_id(agent);
  state.set_survey(kId);
  return state;
}

TEST(Survey, GivesSilentMembersFiveSeconds) {
  Survey survey({}, kId);
  survey.TakeAnswer(Seconds(1), AnswerFrom(1));
  EXPECT_FALSE(survey.IsOver(Seconds(4), kMembers));
  EXPECT_TRUE(survey.IsOver(Seconds(5), kMembers));
}

TEST(Survey, GoesOnWhileFurtherMembersAnswer) {
  Survey survey({}, kId);
  for (int second = 1; second <= 20; ++second) {
    EXPECT_FALSE(survey.IsOver(Seconds(second), kMembers));
    survey.TakeAnswer(Seconds(second), AnswerFrom(second));
  }
  survey.TakeAnswer(Seconds(21), AnswerFrom(1));
  EXPECT_TRUE(survey.IsOver(Seconds(22), kMembers)) << "a repeated answer gains no time";
}

TEST(Survey, NeverKeepsACommandWaitingForLongerThanFiveSeconds) {
  Survey survey({}, kId);
  survey.AddCall(CallId{1});
  survey.TakeAnswer(Seconds(5), AnswerFrom(1));
  EXPECT_TRUE(survey.IsOver(Seconds(5), kMembers));
}

}  // namespace
}  // namespace ptlaunch::coordinator
