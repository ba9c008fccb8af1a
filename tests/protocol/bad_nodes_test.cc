// Strikes, swaps and health findings, as scripts for the real cores.
#include "gtest/gtest.h"
#include "tests/protocol/cluster.h"

namespace ptlaunch {
namespace {

using absl::Seconds;
using Agent = Cluster::Agent;

// A running job on hosts a, b and c. Node a hosts the coordinator.
class BadNodes : public testing::Test {
 protected:
  void Start(int spares, int max_restarts = 20) {
    cluster_.Configure(min_nodes_, 3, max_restarts, /*static_ranks=*/false);
    for (const char* host : {"a", "b", "c", "d", "e"}) {
      if (std::ssize(nodes_) == 3 + spares) break;
      nodes_.push_back(&cluster_.Add(host, 0, /*hosts=*/nodes_.empty()));
      cluster_.Pass(Seconds(1));
    }
  }

  Agent& On(char host) { return *nodes_.at(host - 'a'); }

  // By node rank.
  std::string Members() const {
    std::string hosts = "---";
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (!nodes_[i]->running.empty() && !nodes_[i]->dead)
        hosts.at(nodes_[i]->tickets.back().node_rank()) = static_cast<char>('a' + i);
    }
    return hosts;
  }

  void Fail(char host, int exit_code = 1, v1::Symptom symptom = v1::NO_SYMPTOM) {
    cluster_.EndWorker(On(host), {.exit_code = exit_code, .symptom = symptom});
    cluster_.Pass(Seconds(10));
  }

  void Find(char host, v1::Health::Grade grade) {
    agent::DevicesChecked checked;
    checked.health.set_grade(grade);
    if (grade != v1::Health::SOUND) checked.health.set_finding("a finding");
    cluster_.Deliver(On(host), checked);
  }

  int min_nodes_ = 3;
  Cluster cluster_;
  std::vector<Agent*> nodes_;
};

TEST_F(BadNodes, ASpareTakesTheRanksOfALostNode) {
  Start(1);
  cluster_.Crash(On('b'));
  cluster_.Pass(Seconds(3));
  EXPECT_EQ(Members(), "adc");
  EXPECT_TRUE(On('a').said.contains("d replaces b as node rank 1"));
}

TEST_F(BadNodes, StrikesNeverEndAJobWithoutASpare) {
  Start(0);
  for (int i = 0; i < 5; ++i) Fail('b');
  EXPECT_EQ(Members(), "abc");
}

TEST_F(BadNodes, EvictAfterZeroNeverSwaps) {
  cluster_.care.evict_after = 0;
  Start(1);
  for (int i = 0; i < 5; ++i) Fail('b');
  EXPECT_EQ(Members(), "abc");
}

TEST_F(BadNodes, AFailureThatFollowsTheRanksUsesOneSpareOnly) {
  Start(2);
  Fail('b');
  Fail('b');
  ASSERT_EQ(Members(), "adc");
  for (int i = 0; i < 5; ++i) Fail('d');
  EXPECT_EQ(Members(), "adc");
  EXPECT_TRUE(On('a').said.contains("cleared b"));
  Fail('d', 2);
  Fail('d', 2);
  EXPECT_EQ(Members(), "abc") << "another failure still counts, and b is a spare again";
}

TEST_F(BadNodes, AFailureThatMovesFromHostToHostEvictsNobody) {
  Start(1);
  for (const char host : std::string("bcbcab")) Fail(host);
  EXPECT_EQ(Members(), "abc");
}

TEST_F(BadNodes, AnExitCodeThatAsksForAnotherNodeCanFollowItsRanksToo) {
  cluster_.care.evict_codes = {16};
  Start(2);
  Fail('b', 16);
  ASSERT_EQ(Members(), "adc");
  Fail('d', 16);
  EXPECT_EQ(Members(), "adc");
}

TEST_F(BadNodes, AJobWithARangeOfSizesShrinksBeforeItsLastRestartIsWasted) {
  min_nodes_ = 2;
  Start(0, /*max_restarts=*/3);
  for (int i = 0; i < 3; ++i) Fail('c');
  cluster_.Pass(Seconds(60));
  EXPECT_EQ(Members(), "ab-");
}

TEST_F(BadNodes, NodesThatFallSilentAndReturnLeadToThePairwiseCheck) {
  Start(1);
  for (const char host : std::string("bdb")) {
    On(host).cut_off = true;
    cluster_.Pass(Seconds(20));
    On(host).cut_off = false;
    cluster_.Pass(Seconds(1));
  }
  EXPECT_TRUE(On('a').tickets.back().checks_pairs());
  EXPECT_FALSE(On('a').said.contains("evicted"));
}

TEST_F(BadNodes, AVictimEarnsNoStrike) {
  Start(1);
  Fail('b', 1, v1::PEER_LOST);
  Fail('b', 1, v1::PEER_LOST);
  EXPECT_EQ(Members(), "abc");
  EXPECT_TRUE(On('b').tickets.back().checks_pairs());
  for (const char host : {'a', 'b', 'c'}) cluster_.Succeed(On(host));
  EXPECT_FALSE(On('a').exit_code) << "the check's success is not the job's";
  EXPECT_FALSE(On('b').tickets.back().checks_pairs());
  EXPECT_EQ(On('b').tickets.back().restarts_used(), 2);
}

TEST_F(BadNodes, AnEvictedHostReturnsIfNoOtherNodeIsLeft) {
  Start(1);
  Fail('b');
  Fail('b');
  cluster_.Crash(On('c'));
  cluster_.Pass(Seconds(3));
  EXPECT_EQ(Members(), "adb");
}

TEST_F(BadNodes, ALastingFaultStopsARunningJobOnlyOnceThereIsASpare) {
  Start(0, /*max_restarts=*/0);
  Find('b', v1::Health::FAULTY);
  EXPECT_EQ(On('a').tickets.size(), 1);
  nodes_.push_back(&cluster_.Add("d", 0));
  cluster_.Pass(Seconds(1));
  EXPECT_EQ(Members(), "adc");
  EXPECT_EQ(On('b').exit_code, 74);
}

TEST_F(BadNodes, AFaultThatHasPassedIsForgotten) {
  Start(1);
  Find('b', v1::Health::DOUBTFUL);
  Find('b', v1::Health::SOUND);
  Fail('c');
  EXPECT_EQ(Members(), "abc");
}

TEST_F(BadNodes, ARestartDoesNotWaitForTheDevices) {
  cluster_.watches_devices = true;
  Start(0);
  cluster_.EndWorker(On('b'), {.exit_code = 1});
  EXPECT_EQ(On('b').checks, std::vector{agent::CheckHealth::kDevices});
  EXPECT_EQ(On('b').tickets.size(), 2);
}

TEST_F(BadNodes, AnIdleSpareRunsTheUsersCheck) {
  cluster_.care.health_check = "check";
  Start(1);
  cluster_.Pass(absl::Minutes(6));
  EXPECT_TRUE(On('b').checks.empty());
  ASSERT_EQ(On('d').checks, std::vector{agent::CheckHealth::kCommand});
  cluster_.Deliver(On('d'), agent::CommandChecked{"too hot"});
  EXPECT_EQ(On('d').exit_code, 74);
  EXPECT_EQ(On('a').tickets.size(), 1);
  ASSERT_EQ(On('a').events.size(), 1);
  EXPECT_EQ(On('a').events[0].summary, "evicted d: too hot");
}

TEST_F(BadNodes, StrikesOutliveTheCoordinator) {
  Start(1);
  Fail('b');
  cluster_.Crash(On('a'));
  cluster_.Pass(Seconds(1));
  nodes_[0] = &cluster_.Add("a", 0, /*hosts=*/true);
  cluster_.Pass(Seconds(3));
  Fail('b');
  EXPECT_FALSE(Members().contains('b')) << Members();
}

TEST_F(BadNodes, AClosedJobEndsSoonAfterItsLastSpareIsUsed) {
  cluster_.total_nodes = 3;
  Start(0);
  cluster_.Crash(On('b'));
  cluster_.Pass(Seconds(20));
  EXPECT_EQ(On('c').exit_code, 74);
  EXPECT_TRUE(On('c').said.contains("no spare is left"));
}

}  // namespace
}  // namespace ptlaunch
