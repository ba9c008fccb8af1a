#include <csignal>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/failure/cause.h"
#include "tests/protocol/cluster.h"

namespace ptlaunch {
namespace {

using ::absl::Seconds;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;
using Agent = Cluster::Agent;

constexpr bool kHosts = true;

class Protocol : public testing::Test, protected Cluster {
 protected:
  void ExpectSuccess(Agent& a, Agent& b) {
    Succeed(a);
    EXPECT_EQ(a.exit_code, std::nullopt) << "it must stay until the others have finished";
    Succeed(b);
    EXPECT_EQ(a.exit_code, 0);
    EXPECT_EQ(b.exit_code, 0);
  }
};

TEST_F(Protocol, AHealthyJobRunsOnceAndSaysNothing) {
  auto [a, b] = StartPair(1);
  Pass(Seconds(1000));
  ExpectSuccess(a, b);
  EXPECT_THAT(b.tickets, SizeIs(1));
  EXPECT_EQ(a.said + b.said + coordinator_said, "");
}

TEST_F(Protocol, SaysWhoIsMissingAndGivesUpTogether) {
  Configure(4, 4, 0, true);
  const Agent& b = Add("b", 1);
  Pass(Seconds(3));
  EXPECT_THAT(
      b.said,
      HasSubstr("waiting for node rank 0 at host:1 (2 s so far, giving up at 600 s): refused"));
  const Agent& a = Add("a", 0, kHosts);
  Pass(Seconds(3));
  EXPECT_THAT(
      a.said,
      HasSubstr(
          "waiting for 2 of 4 nodes (2 s so far, giving up at 600 s): missing node ranks 2, 3"));
  const Agent& c = Add("c", 2);
  Pass(Seconds(598));
  EXPECT_EQ(b.exit_code, kExitRendezvousTimedOut);
  EXPECT_EQ(c.exit_code, kExitRendezvousTimedOut);
  EXPECT_THAT(
      c.said,
      HasSubstr("gave up after 600 s waiting for 2 of 4 nodes: missing node ranks 1 (b), 3"));
}

TEST_F(Protocol, FailuresOnTwoNodesCostOneRestart) {
  auto [a, b] = StartPair(1);
  a.workers_ignore_signals = true;
  EndWorker(b, {.local_rank = 1, .exit_code = 3});
  EndWorker(a, {.local_rank = 0, .exit_code = 1});
  Pass(Seconds(29));
  EXPECT_THAT(b.tickets, SizeIs(1)) << "a still has a worker";
  Pass(Seconds(2));
  ASSERT_THAT(b.tickets, SizeIs(2));
  EXPECT_EQ(a.tickets[1].restarts_used(), 1);
  EXPECT_THAT(a.said, HasSubstr("(restart 1 of 1): rank 3 (b, local rank 1) exited with code 3"));

  a.workers_ignore_signals = false;
  EndWorker(b, {.exit_code = 42});
  EXPECT_EQ(a.exit_code, 42);
  EXPECT_EQ(b.exit_code, 42);
  EXPECT_THAT(
      a.said,
      HasSubstr(
          "job failed: rank 2 (b, local rank 0) exited with code 42; 3 other ranks were stopped"));
}

TEST_F(Protocol, EvidenceIsNotCopiedForEachNode) {
  auto [a, b] = StartPair(1);
  a.workers_ignore_signals = true;
  b.gone.evidence[0].set_stderr_tail(std::string(100'000, 'x'));
  EndWorker(b, {.exit_code = 1});
  Pass(Seconds(31));
  ASSERT_THAT(a.said, HasSubstr("xxx"));
  EXPECT_LT(largest_directive, 10'000);
}

TEST_F(Protocol, AKilledRankIsBlamedThoughItsVictimReportedFirst) {
  auto [a, b] = StartPair(0);
  b.workers_ignore_signals = true;
  EndWorker(a, {.signal = SIGABRT});
  EndWorker(b, {.local_rank = 0, .signal = SIGKILL});
  EndWorker(b, {.local_rank = 1, .signal = SIGSEGV, .stopped = true});
  EXPECT_EQ(a.exit_code, 128 + SIGKILL);
}

TEST_F(Protocol, ANodeThatHasFinishedRestartsWithTheRest) {
  auto [a, b] = StartPair(1);
  Succeed(b);
  EndWorker(a, {.exit_code = 1});
  ASSERT_THAT(b.tickets, SizeIs(2));
  ExpectSuccess(a, b);
}

TEST_F(Protocol, RefusedNewcomersLeaveTheJobAlone) {
  auto [a, b] = StartPair(0);
  EXPECT_THAT(Add("x", 1).said, HasSubstr("node rank 1 is already taken by b"));
  EXPECT_THAT(Add("x", 0).said, HasSubstr("node rank 0 is already taken"));
  EXPECT_THAT(Add("x", 2).said, HasSubstr("node rank 2 is out of range"));
  settings.set_max_restarts(5);
  const Agent& newcomer = Add("x", 1);
  EXPECT_THAT(newcomer.said, HasSubstr("the job has --max-restarts 0, not --max-restarts 5"));
  EXPECT_EQ(newcomer.exit_code, kExitJoinRefused);
  Pass(Seconds(200));
  ExpectSuccess(a, b);
}

TEST_F(Protocol, ADuplicateCannotTakeTheRankOfANodeThatIsDiallingAgain) {
  auto [a, b] = StartPair(1);
  Reset(b);
  const Agent& duplicate = Add("x", 1);
  Pass(Seconds(1));
  EXPECT_EQ(duplicate.exit_code, kExitJoinRefused);
  EXPECT_THAT(a.tickets, SizeIs(1));
}

TEST_F(Protocol, AnOldStreamsLateCloseAndStateChangeNothing) {
  auto [a, b] = StartPair(1);
  const StreamId old_stream = Reset(b);
  Pass(Seconds(1));
  v1::AgentState stale;
  stale.set_sequence(1);
  stale.mutable_node()->set_agent_id(b.id);
  DeliverToCoordinator(coordinator::StateReceived{old_stream, "", stale});
  DeliverToCoordinator(coordinator::StreamClosed{old_stream});
  Pass(Seconds(60));
  EXPECT_THAT(a.tickets, SizeIs(1));
  ExpectSuccess(a, b);
}

TEST_F(Protocol, TheCoordinatorsOwnPauseExpiresNobody) {
  auto [a, b] = StartPair(1);
  PauseCoordinator(Seconds(60));
  Pass(Seconds(60));
  EXPECT_THAT(a.tickets, SizeIs(1));
  ExpectSuccess(a, b);
}

TEST_F(Protocol, AReplacementTakesTheRankOfASilentNode) {
  auto [a, b] = StartPair(1);
  b.cut_off = true;
  Agent& replacement = Add("b2", 1);
  Pass(Seconds(16));
  ASSERT_THAT(replacement.tickets, SizeIs(1));
  EXPECT_EQ(replacement.tickets[0].generation(), 2);
  EXPECT_THAT(a.said, HasSubstr("node rank 1 (b) was lost: silent for 15 s"));
  b.cut_off = false;
  Pass(Seconds(20));
  EXPECT_NE(b.exit_code.value_or(0), 0);
  ExpectSuccess(a, replacement);
}

TEST_F(Protocol, ANodeThatComesBackStopsItsOldWorkersFirst) {
  auto [a, b] = StartPair(1);
  b.cut_off = true;
  Pass(Seconds(30));
  b.cut_off = false;
  Pass(Seconds(1));
  EXPECT_THAT(b.tickets, SizeIs(2));
  ExpectSuccess(a, b);
}

TEST_F(Protocol, ANodeWhoseRankWasTakenStillHoldsUpTheNextGenerationUntilItsWorkersEnd) {
  Configure(3, 3, /*max_restarts=*/1, /*static_ranks=*/true);
  Agent& a = Add("a", 0, kHosts);
  Agent& b = Add("b", 1);
  Agent& c = Add("c", 2);
  b.workers_ignore_signals = true;
  b.cut_off = true;
  Crash(c);
  Pass(Seconds(20));
  const Agent& new_b = Add("b2", 1);
  b.cut_off = false;
  Pass(Seconds(2));
  Add("c2", 2);
  Pass(Seconds(2));
  ASSERT_THAT(b.running, SizeIs(2));
  EXPECT_THAT(a.tickets, SizeIs(1));
  Pass(timeouts.grace);
  EXPECT_THAT(a.tickets, SizeIs(2));
  EXPECT_THAT(new_b.tickets, SizeIs(1));
  EXPECT_THAT(b.said, HasSubstr("node rank 1 is already taken by b2"));
  EXPECT_EQ(b.exit_code, kExitJoinRefused);
}

TEST_F(Protocol, AJobWithNoRestartsOutlastsALongSilence) {
  auto [a, b] = StartPair(0);
  b.cut_off = true;
  Pass(Seconds(110));
  b.cut_off = false;
  Pass(Seconds(200));
  ExpectSuccess(a, b);
}

TEST_F(Protocol, ALostNodeIsBlamedAsSoonAsAWorkerFailsToo) {
  auto [a, b] = StartPair(0);
  Crash(b);
  Pass(Seconds(10));
  EXPECT_THAT(coordinator_said, HasSubstr("lost contact with node rank 1 (b)"));
  EndWorker(a, {.exit_code = 1});
  Pass(Seconds(1));
  EXPECT_EQ(a.exit_code, kExitNodeLost);
}

TEST_F(Protocol, LosingANodeThatHasFinishedIsNoFailure) {
  auto [a, b] = StartPair(0);
  Succeed(b);
  Crash(b);
  Pass(Seconds(200));
  Succeed(a);
  EXPECT_EQ(a.exit_code, 0);
}

TEST_F(Protocol, WithNoRestartsTheHostsDeathEndsTheJob) {
  auto [a, b] = StartPair(0);
  Crash(a);
  Pass(Seconds(3));
  EXPECT_EQ(b.exit_code, kExitNodeLost);
}

TEST_F(Protocol, ANewHostCarriesOnTheCounts) {
  auto [a, b] = StartPair(2);
  EndWorker(a, {.exit_code = 1});
  Crash(a);
  Pass(Seconds(200));
  Agent& host = Add("a", 0, kHosts);
  Pass(Seconds(1));
  ASSERT_THAT(host.tickets, SizeIs(1));
  EXPECT_EQ(host.tickets[0].generation(), 3);
  EXPECT_EQ(host.tickets[0].restarts_used(), 2);
  ExpectSuccess(host, b);
}

TEST_F(Protocol, NewNodesThatOutrunASurvivorStillCarryItsRunOn) {
  Configure(2, 2, /*max_restarts=*/3, /*static_ranks=*/false);
  Agent& lost_host = Add("a", 0, kHosts);
  Agent& survivor = Add("b", 0);
  Pass(Seconds(1));
  Crash(lost_host);
  Pass(Seconds(3));
  Agent& host = Add("a", 0, kHosts);
  const Agent& newcomer = Add("c", 0);
  EXPECT_THAT(newcomer.tickets, SizeIs(0)) << "the survivor has not dialled again yet";
  Pass(Seconds(1));
  ASSERT_THAT(host.tickets, SizeIs(1));
  EXPECT_EQ(host.tickets[0].generation(), 2);
  EXPECT_EQ(host.tickets[0].restarts_used(), 1);
  ExpectSuccess(host, survivor);
}

TEST_F(Protocol, TheWaitForAHostEnds) {
  auto [a, b] = StartPair(1);
  Crash(a);
  Pass(Seconds(299));
  EXPECT_THAT(b.running, SizeIs(2));
  Pass(Seconds(2));
  EXPECT_EQ(b.exit_code, kExitNodeLost);
}

TEST_F(Protocol, ASignalToOneNodeEndsAJobWithNoRestarts) {
  auto [a, b] = StartPair(0);
  Deliver(b, agent::StopSignalled{SIGINT});
  EXPECT_EQ(a.exit_code, 128 + SIGINT);
  EXPECT_EQ(b.exit_code, 128 + SIGINT);
}

TEST_F(Protocol, ASignalToEveryNodeRestartsNothing) {
  auto [a, b] = StartPair(3);
  a.workers_ignore_signals = true;
  for (Agent* agent : {&a, &b, &a}) Deliver(*agent, agent::StopSignalled{SIGTERM});
  Pass(Seconds(29));
  EXPECT_THAT(a.running, SizeIs(2)) << "a second SIGTERM must not cut the grace period short";
  Pass(Seconds(2));
  EXPECT_EQ(a.exit_code, 128 + SIGTERM);
  EXPECT_EQ(b.exit_code, 128 + SIGTERM);
  EXPECT_THAT(a.said + b.said, Not(HasSubstr("restarting")));
}

TEST_F(Protocol, ATermThatReachesTheWorkersFirstBlamesNoRank) {
  auto [a, b] = StartPair(3);
  for (const int local_rank : {0, 1}) EndWorker(b, {.local_rank = local_rank, .signal = SIGTERM});
  for (Agent* agent : {&b, &a}) Deliver(*agent, agent::StopSignalled{SIGTERM});
  Pass(Seconds(31));
  EXPECT_THAT(b.tickets, SizeIs(1));
  EXPECT_THAT(b.said, HasSubstr("ptlaunch on b got SIGTERM"));
  EXPECT_THAT(a.said + b.said, Not(HasSubstr("killed by")));
}

TEST_F(Protocol, NorItsPeerOnTheSameNode) {
  auto [a, b] = StartPair(0);
  EndWorker(b, {.local_rank = 0, .signal = SIGTERM});
  EndWorker(b, {.local_rank = 1, .exit_code = 1});
  Deliver(b, agent::StopSignalled{SIGTERM});
  EXPECT_EQ(a.exit_code, 128 + SIGTERM);
  EXPECT_THAT(a.said, HasSubstr("ptlaunch on b got SIGTERM"));
}

TEST_F(Protocol, NorItsPeerOnAnotherNodeSoASpareStepsInForFree) {
  Configure(2, 2, 0, false);
  Agent& a = Add("a", 0, kHosts);
  Agent& b = Add("b", 0);
  Agent& spare = Add("c", 0);
  a.gone.evidence[0].set_stderr_tail("gloo: Connection closed by peer");
  EndWorker(b, {.signal = SIGTERM});
  EndWorker(a, {.exit_code = 1});
  Deliver(b, agent::StopSignalled{SIGTERM});
  ASSERT_THAT(spare.tickets, SizeIs(1));
  EXPECT_THAT(a.said, HasSubstr("ptlaunch on b got SIGTERM"));
  ExpectSuccess(a, spare);
}

TEST_F(Protocol, ATermAfterARanksOwnFailureExcusesNothing) {
  auto [a, b] = StartPair(0);
  b.workers_ignore_signals = true;
  EndWorker(a, {.exit_code = 3});
  Deliver(b, agent::StopSignalled{SIGTERM});
  Pass(Seconds(31));
  EXPECT_EQ(a.exit_code, 3);
}

TEST_F(Protocol, ATermToOneWorkerIsBlamedThoughAPeerIsReportedFirst) {
  auto [a, b] = StartPair(0);
  EndWorker(b, {.signal = SIGTERM});
  EndWorker(a, {.exit_code = 1});
  Pass(Seconds(1));
  EXPECT_EQ(a.exit_code, 128 + SIGTERM);
  EXPECT_THAT(a.said, HasSubstr("job failed: rank 2 (b"));
}

TEST_F(Protocol, TheStoreFallbackIsFreeAndLasts) {
  auto [a, b] = StartPair(0);
  Deliver(a, agent::StoreUnfit{1, /*old_client=*/true});
  ASSERT_THAT(b.tickets, SizeIs(2));
  EXPECT_TRUE(b.tickets[1].worker_store());
  EXPECT_EQ(b.tickets[1].restarts_used(), 0);
}

TEST_F(Protocol, ASpareReplacesANodeThatLeavesForFree) {
  Configure(2, 2, 0, false);
  Agent& a = Add("a", 0, kHosts);
  Agent& b = Add("b", 0);
  Agent& spare = Add("c", 0);
  Pass(Seconds(700));
  EXPECT_THAT(spare.said, HasSubstr("this one is a spare"));
  Deliver(b, agent::StopSignalled{SIGTERM});
  EXPECT_EQ(b.exit_code, 128 + SIGTERM);
  ASSERT_THAT(spare.tickets, SizeIs(1));
  ExpectSuccess(a, spare);
}

TEST_F(Protocol, ARangeStartsAfterTheLastCallThenGrowsAndShrinks) {
  Configure(1, 2, 1, false);
  const Agent& a = Add("a", 0, kHosts);
  Pass(Seconds(29));
  EXPECT_THAT(a.tickets, SizeIs(0));
  Pass(Seconds(2));
  Crash(Add("b", 0));
  Pass(Seconds(3));
  ASSERT_THAT(a.tickets, SizeIs(3));
  EXPECT_EQ(a.tickets[1].world_size(), 4);
  EXPECT_EQ(a.tickets[1].restarts_used(), 0);
  EXPECT_EQ(a.tickets[2].world_size(), 2);
  EXPECT_EQ(a.tickets[2].restarts_used(), 1);
}

TEST_F(Protocol, ANodeLostAfterAFailureIsNotBlamedForIt) {
  auto [a, b] = StartPair(0);
  b.workers_ignore_signals = true;
  EndWorker(a, {.exit_code = 42});
  Crash(b);
  Pass(Seconds(3));
  EXPECT_EQ(a.exit_code, 42);
}

TEST_F(Protocol, AFailureIsToldEvenIfNoCoordinatorHearsOfIt) {
  auto [a, b] = StartPair(0);
  Crash(a);
  EndWorker(b, {.exit_code = 42});
  Pass(Seconds(3));
  EXPECT_EQ(b.exit_code, kExitNodeLost);
  EXPECT_THAT(b.said, HasSubstr("rank 2 (b, local rank 0) exited with code 42"));
}

TEST_F(Protocol, AFailureIsToldEvenIfASignalPreventsTheRestart) {
  auto [a, b] = StartPair(1);
  a.workers_ignore_signals = true;
  EndWorker(b, {.exit_code = 42});
  for (Agent* agent : {&a, &b}) Deliver(*agent, agent::StopSignalled{SIGTERM});
  Pass(Seconds(31));
  for (const Agent* agent : {&a, &b}) EXPECT_THAT(agent->said, HasSubstr("exited with code 42"));
}

TEST_F(Protocol, ALayoutThatDoesNotFitStartsNoWorker) {
  Configure(2, 2, 3, true);
  settings.mutable_layout()->set_tp(4);
  const Agent& a = Add("a", 0, kHosts, 4);
  const Agent& b = Add("b", 1, !kHosts, 2);
  for (const Agent* agent : {&a, &b}) {
    EXPECT_EQ(agent->exit_code, kExitBadSetup);
    EXPECT_THAT(agent->tickets, SizeIs(0));
    EXPECT_THAT(agent->said, HasSubstr("sizes that fit: 1, 2, 3, 6"));
  }
}

TEST_F(Protocol, ARangeIsRoundedDownToTheLayout) {
  Configure(1, 4, 0, false);
  settings.mutable_layout()->set_pp(4);
  const Agent& a = Add("a", 0, kHosts);
  Pass(Seconds(61));
  EXPECT_THAT(a.said,
              HasSubstr("waiting for more nodes (60 s so far, giving up at 600 s): --pp 4"));
  Add("b", 0);
  const Agent& c = Add("c", 0);
  Pass(Seconds(100));
  EXPECT_THAT(a.tickets, SizeIs(1));
  EXPECT_THAT(c.tickets, SizeIs(0));
  Add("d", 0);
  ASSERT_THAT(c.tickets, SizeIs(1));
  EXPECT_EQ(c.tickets[0].world_size(), 8);
}

TEST_F(Protocol, ASpareThatDoesNotFitIsPassedOver) {
  Configure(2, 2, 1, false);
  settings.mutable_layout()->set_tp(2);
  const Agent& a = Add("a", 0, kHosts);
  Agent& b = Add("b", 0);
  Pass(Seconds(1));
  const Agent& odd = Add("c", 0, !kHosts, 1);
  Deliver(b, agent::StopSignalled{SIGTERM});
  EXPECT_EQ(a.exit_code, std::nullopt);
  EXPECT_THAT(Add("d", 0).tickets, SizeIs(1));
  EXPECT_THAT(odd.tickets, SizeIs(0));
}

agent::WorkerAsked Ask(uint64_t call, int rank, topology::Axis axis, const std::string& payload) {
  return {call,
          {.rank = rank,
           .group = "g",
           .axes = {axis},
           .purpose = "a test",
           .timeout_ms = 10'000,
           .payload = payload}};
}

TEST_F(Protocol, AnExchangeReachesItsMembersAloneAndSurvivesAReset) {
  Configure(3, 3, 0, true);
  Agent& a = Add("a", 0, kHosts, 1);
  Agent& b = Add("b", 1, !kHosts, 1);
  Agent& c = Add("c", 2, !kHosts, 2);
  Deliver(a, Ask(1, 0, {2, 2}, "secret"));
  Deliver(b, Ask(1, 1, {2, 2}, "other"));
  Reset(a);
  Deliver(c, Ask(1, 2, {2, 2}, ""));
  Pass(Seconds(1));
  for (Agent* member : {&a, &c})
    EXPECT_THAT(member->replies.at(1).payloads, testing::ElementsAre(testing::Pair(0, "secret")));
  EXPECT_THAT(b.replies, SizeIs(0));
  Pass(Seconds(10));
  EXPECT_EQ(b.replies.at(1).error, "timed out after 10 s: rank 3 never asked (1 of 2 did)");
  Deliver(c, Ask(2, 3, {2, 2}, ""));
  EXPECT_EQ(c.replies.at(2).error, b.replies.at(1).error) << "a latecomer must not wait in vain";
  Deliver(c, Ask(3, 0, {2, 2}, ""));
  EXPECT_EQ(c.replies.at(3).error, "rank 0 is not one of this node's");
}

TEST_F(Protocol, TheBackOffDoublesUntilAGenerationLasts) {
  timeouts.backoff = Seconds(10);
  timeouts.join = Seconds(8);
  auto [a, b] = StartPair(9);
  for (const auto& [lasted, delay] : {std::pair{0, 10}, {0, 20}, {61, 10}}) {
    Pass(Seconds(lasted));
    const size_t before = b.tickets.size();
    EndWorker(a, {.exit_code = 1});
    Pass(Seconds(delay - 1));
    EXPECT_THAT(b.tickets, SizeIs(before));
    Pass(Seconds(1));
    ASSERT_THAT(b.tickets, SizeIs(before + 1));
  }
  EndWorker(a, {.exit_code = 99});
  EXPECT_EQ(b.exit_code, 99);
}

TEST_F(Protocol, OutputOnAnyNodeIsProgressUntilAWorkerSendsHeartbeats) {
  timeouts.hang = Seconds(5);
  timeouts.startup = Seconds(30);
  auto [a, b] = StartPair(0);
  Pass(Seconds(29));
  for (int i = 0; i < 20; ++i) {
    Deliver(i % 4 == 0 ? a : b, agent::Progressed{});
    Pass(Seconds(4));
  }
  Deliver(a, agent::Progressed{agent::Sign::kHeartbeat});
  Pass(Seconds(4));
  Deliver(b, agent::Progressed{});
  EXPECT_EQ(a.exit_code, std::nullopt);
  Pass(Seconds(2));
  EXPECT_EQ(b.exit_code, kExitHang);
  EXPECT_THAT(b.said, HasSubstr("no heartbeat for"));
}

}  // namespace
}  // namespace ptlaunch
