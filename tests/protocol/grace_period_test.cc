// A worker that is told to stop may meet the others at a barrier before it saves its state. If the
// barrier cannot be completed, it must fail while the worker still has time to save.
#include <csignal>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/failure/cause.h"
#include "tests/protocol/cluster.h"

namespace ptlaunch {
namespace {

using ::absl::Seconds;
using ::testing::HasSubstr;

// Two nodes with two workers each, which outlast SIGTERM. Node a hosts the coordinator.
class GracePeriod : public testing::Test, protected Cluster {
 protected:
  void Start(int max_restarts) {
    auto [host, other] = StartPair(max_restarts);
    a = &host;
    b = &other;
    a->workers_ignore_signals = b->workers_ignore_signals = true;
  }

  void EnterBarrier(Agent& agent, int rank) {
    Deliver(agent, agent::WorkerAsked{static_cast<uint64_t>(rank),
                                      {.rank = rank,
                                       .group = "world",
                                       .axes = {{1, 4}},
                                       .purpose = "a barrier",
                                       .timeout_ms = 1'000'000}});
  }

  static std::string OutcomeOf(const Agent& agent, int rank) {
    const auto reply = agent.replies.find(rank);
    if (reply == agent.replies.end()) return "waiting";
    return reply->second.error.empty() ? "passed" : reply->second.error;
  }

  Agent* a = nullptr;
  Agent* b = nullptr;
};

TEST_F(GracePeriod, ABarrierOutlastsAShortCut) {
  Start(0);
  Deliver(*b, agent::StopSignalled{SIGTERM});
  Reset(*b);
  b->cut_off = true;
  for (const int rank : {0, 1, 2, 3}) EnterBarrier(rank < 2 ? *a : *b, rank);
  Pass(Seconds(1));
  b->cut_off = false;
  Pass(Seconds(1));
  EXPECT_EQ(OutcomeOf(*a, 0), "passed");
  EXPECT_EQ(OutcomeOf(*b, 3), "passed");
}

TEST_F(GracePeriod, AnExitOnAnotherNodeFailsTheBarrierBeforeTheNextPing) {
  Start(0);
  Deliver(*a, agent::StopSignalled{SIGTERM});
  EnterBarrier(*a, 0);
  Pass(Seconds(1));
  EndWorker(*b, {.local_rank = 1, .stopped = true});
  Pass(Seconds(1));
  EXPECT_THAT(OutcomeOf(*a, 0), HasSubstr("rank 3 ended without taking part"));
}

TEST_F(GracePeriod, ANewCoordinatorDoesNotWaitForTheRanksOfTheLostHostingNode) {
  Start(1);
  Crash(*a);
  Add("a", 0, /*hosts=*/true);
  Pass(Seconds(1));
  EnterBarrier(*b, 2);
  Pass(Seconds(1));
  EXPECT_THAT(OutcomeOf(*b, 2), HasSubstr("ranks 0-1 ended without taking part"));
}

TEST_F(GracePeriod, ANodeThatGivesUpOnTheCoordinatorFailsItsCalls) {
  Start(0);
  EnterBarrier(*b, 2);
  Crash(*a);
  Pass(Seconds(3));
  EnterBarrier(*b, 3);
  for (const int rank : {2, 3}) EXPECT_THAT(OutcomeOf(*b, rank), HasSubstr("coordinator was lost"));
}

TEST_F(GracePeriod, ALinkThatStaysDownLeavesTheWorkersHalfOfTheTime) {
  Start(1);
  Crash(*a);
  Deliver(*b, agent::StopSignalled{SIGTERM});
  EnterBarrier(*b, 2);
  Pass((timeouts.grace / 2) - Seconds(1));
  EXPECT_EQ(OutcomeOf(*b, 2), "waiting");
  Pass(Seconds(2));
  EXPECT_THAT(OutcomeOf(*b, 2), HasSubstr("the coordinator cannot be reached"));
}

TEST_F(GracePeriod, SoDoesASilentLinkWhoseLeaseIsLongerThanTheGracePeriod) {
  timeouts.grace = Seconds(10);
  Start(1);
  b->cut_off = true;
  Deliver(*b, agent::StopSignalled{SIGTERM});
  EnterBarrier(*b, 2);
  Pass(Seconds(6));
  EXPECT_THAT(OutcomeOf(*b, 2), HasSubstr("the coordinator cannot be reached"));
}

TEST_F(GracePeriod, ABarrierWaitsForASlowRankThoughPingsAreRare) {
  timeouts.heartbeat = Seconds(60);
  timeouts.lease = Seconds(180);
  Start(0);
  Deliver(*b, agent::StopSignalled{SIGTERM});
  for (const int rank : {1, 2, 3}) EnterBarrier(rank < 2 ? *a : *b, rank);
  Pass(timeouts.grace - Seconds(1));
  EnterBarrier(*a, 0);
  EXPECT_EQ(OutcomeOf(*b, 2), "passed");
}

TEST_F(GracePeriod, AStoppedJobDoesNotWaitForALostCoordinatorToBeReplaced) {
  Start(3);
  coordinator::Command stop;
  stop.request.set_action(v1::ControlRequest::STOP);
  DeliverToCoordinator(stop);
  Crash(*a);
  Pass(timeouts.grace + Seconds(1));
  EXPECT_EQ(b->exit_code, kExitSignalBase + SIGTERM);
}

TEST_F(GracePeriod, ANodeThatReturnsAfterItsLeaseFailsItsCalls) {
  Start(1);
  a->workers_ignore_signals = false;
  b->cut_off = true;
  Pass(Seconds(30));
  b->cut_off = false;
  Pass(Seconds(1));
  EnterBarrier(*b, 2);
  EXPECT_THAT(OutcomeOf(*b, 2), HasSubstr("the job has gone on without this node"));
}

TEST_F(GracePeriod, ARejectedNodeFailsItsCalls) {
  Start(0);
  EnterBarrier(*b, 2);
  v1::Directive directive;
  *directive.mutable_reject() = JobEndedMeanwhile();
  Deliver(*b, directive);
  EXPECT_THAT(OutcomeOf(*b, 2), HasSubstr("turned this node away"));
}

TEST_F(GracePeriod, AVerdictFailsTheCallsOfWorkersThatStillRun) {
  Start(0);
  EnterBarrier(*b, 2);
  v1::Directive directive;
  *directive.mutable_verdict()->mutable_cause() = JobEndedMeanwhile();
  Deliver(*b, directive);
  EXPECT_THAT(OutcomeOf(*b, 2), HasSubstr("the job has finished"));
}

}  // namespace
}  // namespace ptlaunch
