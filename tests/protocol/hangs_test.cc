// Stalls, timeouts, and the survey that follows a victim's failure.
#include <csignal>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/failure/cause.h"
#include "tests/protocol/cluster.h"

namespace ptlaunch {
namespace {

using absl::Minutes;
using absl::Seconds;
using agent::Sign;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

class Hangs : public testing::Test, protected Cluster {
 protected:
  void UseAuto() {
    timeouts.stall_is_hang = true;
    timeouts.hang = timeouts.shortest_stall;
    settings.set_learns_hang_timeout(true);
    settings.set_hang_timeout_ms(absl::ToInt64Milliseconds(timeouts.hang));
  }

  void Train(Agent& a, Agent& b, int steps, absl::Duration each = Seconds(1)) {
    for (int i = 0; i < steps; ++i) {
      Pass(each);
      agent::Stepped stepped;
      stepped.step.set_count(++steps_);
      for (Agent* agent : {&a, &b}) Deliver(*agent, stepped);
    }
  }

  void KeepShowing(Agent& agent, Sign sign, absl::Duration time) {
    for (; time > absl::ZeroDuration(); time -= Seconds(20)) {
      Deliver(agent, agent::Progressed{sign});
      Pass(Seconds(20));
    }
  }

  // From now on, a survey finds that all ranks but rank 3 wait in the world's first collective.
  static void RankThreeIsStuck(Agent& a, Agent& b, bool overdue = false) {
    for (int rank = 0; rank < 4; ++rank) {
      v1::Records& records = (rank < 2 ? a : b).records.emplace_back();
      records.set_rank(rank);
      records.set_source(v1::Records::ANSWERED);
      records.set_readable(true);
      if (rank == 3) continue;
      records.set_overdue(overdue);
      v1::GroupCalls& group = *records.add_groups();
      group.set_name("world");
      for (const int number : {0, 1, 4}) group.add_members(number);
      v1::Call& call = *group.add_calls();
      call.set_number(1);
      call.set_kind("all_reduce");
      call.set_pending(true);
    }
  }

  static constexpr const char* kVerdict = "rank 3 (b) never reached all_reduce #1 of group world";

 private:
  int steps_ = 0;
};

TEST_F(Hangs, WithNoFlagAStallGetsOneNoticeAndIsLeftRunning) {
  auto [a, b] = StartPair(0);
  Train(a, b, 10);
  RankThreeIsStuck(a, b);
  Pass(Seconds(175));
  EXPECT_EQ(b.said, "");
  Pass(Minutes(10));
  EXPECT_EQ(b.said, std::string("warning: no progress for 180 s; ") + kVerdict +
                        ", where 3 ranks wait. The job is left running; --hang-timeout auto "
                        "would stop it\n");
  EXPECT_THAT(b.running, SizeIs(2));
}

TEST_F(Hangs, AutoAllowsForStartUpAndForAFirstEvaluationThatIsBusy) {
  UseAuto();
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b);
  Train(a, b, 2, Minutes(29));
  Train(a, b, 10);
  KeepShowing(b, Sign::kMotion, Minutes(55));
  Train(a, b, 1);
  EXPECT_EQ(a.said, "");
}

TEST_F(Hangs, AutoEndsAJobThatHasBeenStillForThreeMinutes) {
  UseAuto();
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b);
  Train(a, b, 1, Minutes(20));
  Train(a, b, 10);
  Pass(Seconds(175));
  EXPECT_EQ(a.said, "");
  Pass(Seconds(10));
  EXPECT_EQ(a.exit_code, kExitHang);
  EXPECT_THAT(a.said, HasSubstr(std::string("no progress for 180 s; ") + kVerdict));
}

TEST_F(Hangs, AutoLearnsFromTheLongestGapAndRemembersItAfterARestart) {
  UseAuto();
  auto [a, b] = StartPair(1);
  Train(a, b, 8, Minutes(4));
  EndWorker(a, {.exit_code = 1});
  Train(a, b, 10);
  Pass(Minutes(19));
  EXPECT_EQ(a.exit_code, std::nullopt);
  Pass(Minutes(2));
  EXPECT_EQ(a.exit_code, kExitHang);
}

TEST_F(Hangs, UnderAutoALoopThatOnlyPrintsIsAHangAfterAnHour) {
  UseAuto();
  auto [a, b] = StartPair(0);
  Train(a, b, 10);
  KeepShowing(a, Sign::kOutput, Minutes(61));
  EXPECT_EQ(a.exit_code, kExitHang);
}

TEST_F(Hangs, AutoLeavesTheLastRankToFinish) {
  UseAuto();
  auto [a, b] = StartPair(0);
  Train(a, b, 10);
  Succeed(b);
  b.stacks.emplace_back().add_ranks(2);
  b.stacks.back().set_condition(v1::Stack::EXITED);
  Pass(Minutes(30));
  EXPECT_THAT(a.said, HasSubstr("Some ranks have finished and none waits"));
  Succeed(a);
  EXPECT_EQ(a.exit_code, 0);
}

TEST_F(Hangs, WithAnExplicitTimeoutStepsAndCollectivesCountButMotionDoesNot) {
  timeouts.hang = timeouts.startup = Seconds(30);
  auto [a, b] = StartPair(0);
  for (const Sign sign : {Sign::kStep, Sign::kCollective, Sign::kOutput})
    KeepShowing(a, sign, Minutes(1));
  EXPECT_EQ(a.exit_code, std::nullopt);
  KeepShowing(a, Sign::kMotion, Minutes(1));
  EXPECT_EQ(a.exit_code, kExitHang);
}

TEST_F(Hangs, NobodyIsStoppedUntilAVictimsFailureHasBeenLookedInto) {
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b);
  b.answers_surveys = false;
  EndWorker(a, {.exit_code = 1, .symptom = v1::TIMED_OUT});
  Pass(Seconds(1));
  EXPECT_EQ(a.running.size() + b.running.size(), 3);
  Deliver(b, agent::StacksCollected{b.survey, {}, b.records});
  EXPECT_EQ(a.exit_code, 1);
  EXPECT_THAT(a.said,
              HasSubstr(std::string("job failed: a wait for peers timed out; ") + kVerdict));
  EXPECT_THAT(a.said, HasSubstr("As a result, rank 0 (a, local rank 0) exited with code 1"));
}

TEST_F(Hangs, ThatWaitEndsAfterTwoSecondsOrAtAPlainFailure) {
  auto [a, b] = StartPair(2);
  b.answers_surveys = false;
  EndWorker(a, {.exit_code = 1, .symptom = v1::PEER_LOST});
  Pass(Seconds(2.2));
  ASSERT_THAT(a.tickets, SizeIs(2));
  EXPECT_THAT(a.said, HasSubstr("(restart 1 of 2): a connection between ranks broke; no answer"));
  EndWorker(a, {.exit_code = 1, .symptom = v1::PEER_LOST});
  EndWorker(b, {.exit_code = 3});
  ASSERT_THAT(a.tickets, SizeIs(3));
  EXPECT_THAT(a.said, HasSubstr("(restart 2 of 2): rank 2 (b, local rank 0) exited with code 3"));
}

TEST_F(Hangs, ARankThatHasRaisedAndIsStillExitingTakesTheBlame) {
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b);
  b.records[1].set_exiting(true);
  b.records[1].set_traceback("ValueError: bad batch");
  EndWorker(a, {.signal = SIGABRT, .symptom = v1::PEER_LOST});
  EXPECT_EQ(a.exit_code, 1);
  EXPECT_THAT(a.said, HasSubstr("job failed: rank 3 (b, local rank 1) raised an error"));
  EXPECT_THAT(a.said, HasSubstr("| ValueError: bad batch"));
}

TEST_F(Hangs, AnAgentOfTheFirstReleaseRulesOutTheWait) {
  capabilities = 0;
  auto [a, b] = StartPair(0);
  b.answers_surveys = false;
  EndWorker(a, {.exit_code = 1, .symptom = v1::TIMED_OUT});
  EXPECT_EQ(b.exit_code, 1);
}

TEST_F(Hangs, AnAgentThatIsCutOffDoesNotKeepItsWorkersForEver) {
  auto [a, b] = StartPair(1);
  b.cut_off = true;
  EndWorker(b, {.exit_code = 1, .symptom = v1::TIMED_OUT});
  EXPECT_THAT(b.running, SizeIs(1));
  Pass(Seconds(5));
  EXPECT_THAT(b.running, SizeIs(0));
}

TEST_F(Hangs, AnNcclTimeoutEndsTheGenerationOnceTheDumpsHaveHadTheirTime) {
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b, /*overdue=*/true);
  Deliver(a, agent::DumpSignalled{1});
  Pass(Seconds(4));
  EXPECT_THAT(b.running, SizeIs(2));
  EndWorker(b, {.local_rank = 1, .signal = SIGABRT, .symptom = v1::TIMED_OUT});
  Pass(Seconds(2));
  EXPECT_EQ(a.exit_code, kExitHang);
  EXPECT_THAT(a.said, HasSubstr(std::string("an NCCL collective timed out; ") + kVerdict));
}

TEST_F(Hangs, IfTheAbsentRankThenFailsByItselfItsOwnErrorIsTheCause) {
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b);
  b.records[1].set_exiting(true);
  Deliver(a, agent::DumpSignalled{1});
  Pass(Seconds(1));
  EndWorker(b, {.local_rank = 1, .exit_code = 42});
  EXPECT_EQ(a.exit_code, 42);
}

TEST_F(Hangs, ALoggedTimeoutCountsOnlyIfTheRecordsBearItOut) {
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b);
  Deliver(b, agent::TimeoutLogged{});
  Pass(Seconds(20));
  EXPECT_EQ(a.said, "");
  a.records[0].set_overdue(true);
  Deliver(b, agent::TimeoutLogged{});
  Pass(Seconds(6));
  EXPECT_EQ(a.exit_code, kExitHang);
}

TEST_F(Hangs, AScriptThatHandlesNcclErrorsIsDiagnosedAndLeftRunning) {
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b, /*overdue=*/true);
  a.records[0].set_handles_errors(true);
  Deliver(a, agent::DumpSignalled{1});
  Pass(Seconds(60));
  EXPECT_THAT(b.said, HasSubstr(kVerdict));
  EXPECT_THAT(b.running, SizeIs(2));
}

TEST_F(Hangs, ANodeThatWasFoundSilentIsBlamedAsLostOnceItIs) {
  auto [a, b] = StartPair(0);
  RankThreeIsStuck(a, b, /*overdue=*/true);
  b.cut_off = true;
  Deliver(a, agent::DumpSignalled{1});
  Pass(Seconds(20));
  EXPECT_EQ(a.exit_code, kExitNodeLost);
  EXPECT_THAT(a.said, Not(HasSubstr("NCCL")));
}

TEST(ArrivalRelay, ConvertsTimesByItsQuickestExchangeWithTheCoordinator) {
  // The coordinator's clock is 1,000 s ahead.
  const auto clock = [](double sent, double delay) {
    v1::Directive::Clock reading;
    reading.set_sent_us(absl::ToInt64Microseconds(Seconds(sent)));
    reading.set_received_us(absl::ToInt64Microseconds(Seconds(1000 + sent + delay)));
    return reading;
  };
  agent::ArrivalRelay relay(1);
  v1::Arrivals arrivals;
  arrivals.set_time(7);
  relay.Add(arrivals);
  v1::AgentState state;
  relay.Measure(Seconds(1.1), clock(1, 0.09));
  relay.MoveTo(Seconds(2), state);
  EXPECT_THAT(state.arrivals(), SizeIs(0)) << "an error of 50 ms would make up stragglers";
  relay.Measure(Seconds(3.002), clock(3, 0.001));
  relay.Measure(Seconds(4.1), clock(4, 0.09));
  relay.MoveTo(Seconds(5), state);
  ASSERT_THAT(state.arrivals(), SizeIs(1));
  EXPECT_NEAR(state.arrivals(0).time(), 1007, 1e-4);
}

}  // namespace
}  // namespace ptlaunch
