#include "lib/failure/waits.h"

#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/failure/diagnosis.h"
#include "lib/failure/symptoms.h"

namespace ptlaunch {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using v1::Diagnosis;
using v1::Records;

struct Group {
  std::string name;
  int first = 0;
  int stride = 1;
  int size = 0;
};

// Eight ranks on two hosts. Each has answered, and has queued nothing yet.
class Waits : public testing::Test {
 protected:
  Waits() {
    for (int rank = 0; rank < testimony.world_size; ++rank) {
      Records& records = testimony.records.emplace_back();
      records.set_rank(rank);
      records.set_source(Records::ANSWERED);
      records.set_readable(true);
      v1::Stack& stack = testimony.stacks.emplace_back();
      stack.add_ranks(rank);
      stack.add_frames(R"(File "/src/train.py", line 88 in load)");
    }
  }

  // Each of the ranks queues the group's next collective.
  void Queue(const std::vector<int>& ranks, const Group& group, bool pending,
             const std::string& kind = "all_reduce", int elements = 8) {
    for (const int rank : ranks) {
      auto& groups = *Of(rank).mutable_groups();
      const auto found = std::ranges::find(groups, group.name, &v1::GroupCalls::name);
      v1::GroupCalls& calls = found == groups.end() ? *groups.Add() : *found;
      calls.set_key("nccl:" + group.name);
      calls.set_name(group.name);
      const std::vector<int> triple = {group.first, group.stride, group.size};
      calls.mutable_members()->Assign(triple.begin(), triple.end());
      v1::Call& call = *calls.add_calls();
      call.set_number(calls.calls_size());
      call.set_kind(kind);
      call.set_elements(elements);
      call.set_size(std::to_string(elements) + " x Float");
      call.set_pending(pending);
      call.set_order(++order_);
    }
  }

  void Transfer(int rank, bool sends, int peer) {
    v1::Transfer& transfer = *Of(rank).add_transfers();
    transfer.set_sends(sends);
    transfer.set_peer(peer);
    transfer.set_order(++order_);
  }

  void Forget(int rank, Records::Source source, v1::Symptom symptom = v1::NO_SYMPTOM) {
    Of(rank).Clear();
    Of(rank).set_rank(rank);
    Of(rank).set_source(source);
    Of(rank).set_symptom(symptom);
  }

  static std::vector<int> AllBut(const std::vector<int>& absent) {
    std::vector<int> ranks = {0, 1, 2, 3, 4, 5, 6, 7};
    std::erase_if(ranks, [&](int rank) { return std::ranges::contains(absent, rank); });
    return ranks;
  }

  Records& Of(int rank) { return testimony.records[rank]; }

  void Expect(Diagnosis::Finding finding, const std::vector<int>& suspects,
              const std::string& words = "") {
    const Diagnosis diagnosis = Diagnose(testimony);
    EXPECT_EQ(diagnosis.finding(), finding) << diagnosis.conclusion();
    EXPECT_THAT(diagnosis.suspects(), testing::ElementsAreArray(suspects));
    EXPECT_THAT(diagnosis.conclusion(), HasSubstr(words));
  }

  static constexpr bool kPending = true;
  static constexpr bool kEnded = false;
  const Group world{"world", 0, 1, 8};
  const Group tp{"tp", 4, 1, 4};
  Testimony testimony{.nodes = {{0, 4, "gpu-01"}, {4, 4, "gpu-02"}}, .world_size = 8};

 private:
  int order_ = 0;
};

TEST_F(Waits, LeadThroughSeveralGroupsToTheRankThatWaitsForNobody) {
  Queue({4, 6, 7}, tp, kPending);
  Queue({0}, {"dp", 0, 4, 2}, kPending);
  Queue({1, 2, 3}, world, kPending);
  Expect(Diagnosis::NEVER_ARRIVED, {5},
         "rank 5 (gpu-02) never reached all_reduce #1 of group tp, where 3 ranks wait; "
         "it is at train.py:88 in load");
  const Diagnosis diagnosis = Diagnose(testimony);
  EXPECT_EQ(diagnosis.local_rank(), 1);
  EXPECT_THAT(DescribeGroups(diagnosis),
              testing::StartsWith("\n  group tp\n    rank 5: no recent collective\n"
                                  "    ranks 4, 6-7: waiting in all_reduce #1"));
}

TEST_F(Waits, ACallThatAMemberHasNotQueuedCannotHaveSucceeded) {
  Queue(AllBut({2}), world, kEnded);
  Expect(Diagnosis::NEVER_ARRIVED, {2});
}

TEST_F(Waits, ButTheMembersRecordsOfItMayHaveBeenDropped) {
  Queue(AllBut({2}), world, kEnded);
  Of(2).set_overflowed(true);
  Expect(Diagnosis::NO_FINDING, {});
}

TEST_F(Waits, AndTheRootOfABroadcastNeedNotWait) {
  Queue({0}, world, kEnded, "broadcast");
  Expect(Diagnosis::NO_FINDING, {});
}

TEST_F(Waits, JustAfterAConnectionBrokeASlowRankIsNoSuspectButAnExitingRankIs) {
  testimony.had_time = false;
  Queue(AllBut({2}), world, kEnded);
  Expect(Diagnosis::NO_FINDING, {});
  Of(2).set_exiting(true);
  Of(2).set_traceback("Traceback:\n  File \"a\", line 1\n    f()\nValueError: bad\nbatch\n");
  Expect(Diagnosis::NEVER_ARRIVED, {2}, "it is exiting after ValueError: bad");
}

TEST_F(Waits, ARankThatHasExitedWaitsForNobodyWhateverItsLastRecordSays) {
  Queue(AllBut({2}), world, kEnded);
  Queue({2}, world, kPending);
  Queue(AllBut({2}), world, kPending);
  Of(2).set_exiting(true);
  Expect(Diagnosis::NEVER_ARRIVED, {2}, "all_reduce #2");
}

TEST_F(Waits, IfMostOfTheGroupHasFinishedTheRankThatWaitsIsTheOddOne) {
  Queue({0}, world, kPending);
  for (const int rank : AllBut({0})) Of(rank).set_exiting(true);
  Expect(Diagnosis::MISMATCH, {0}, "ranks 1-7 finished without calling it");
}

TEST_F(Waits, ASilentRankIsNamedOnlyIfNothingElseExplainsTheWait) {
  Queue(AllBut({2, 3}), world, kPending);
  Forget(2, Records::SILENT);
  Expect(Diagnosis::NEVER_ARRIVED, {3});
  Forget(3, Records::SILENT);
  Expect(Diagnosis::UNRESPONSIVE, {});
  testimony.stacks[3].set_condition(v1::Stack::STOPPED);
  Expect(Diagnosis::UNRESPONSIVE, {3}, "stopped by a signal");
}

TEST_F(Waits, ANodeThatDoesNotAnswerIsNamedWithItsRanks) {
  Queue({0, 1, 2, 3}, world, kPending);
  testimony.records.resize(4);
  testimony.nodes[1].answered = false;
  Expect(Diagnosis::UNRESPONSIVE, {4, 5, 6, 7}, "ranks 4-7 (gpu-02) did not answer");
}

TEST_F(Waits, ARankWithoutRecordsIsNeverNamed) {
  Queue(AllBut({2}), world, kPending);
  Forget(2, Records::UNKNOWN);
  Expect(Diagnosis::NO_FINDING, {});
}

TEST_F(Waits, NorIsARankWhoseAsynchronousBackendLeavesNoRecords) {
  Queue(AllBut({2}), world, kPending);
  for (const int rank : AllBut({2})) Of(rank).mutable_groups(0)->set_key("gloo:world");
  Of(2).set_asynchronous(true);
  Expect(Diagnosis::NO_FINDING, {});
}

TEST_F(Waits, OfDifferentCallsTheMinorityIsNamed) {
  Queue(AllBut({6}), world, kPending);
  Queue({6}, world, kEnded, "all_reduce", 4);
  Expect(Diagnosis::MISMATCH, {6},
         "rank 6 (gpu-02) called all_reduce of 4 x Float, but ranks 0-5, 7 called all_reduce of 8");
}

TEST_F(Waits, AnEvenSplitNamesNobody) {
  Queue({4, 5}, tp, kPending);
  Queue({6, 7}, tp, kPending, "barrier");
  Expect(Diagnosis::MISMATCH, {});
}

TEST_F(Waits, ARankThatGlooAbortedHadTheSmallerTensor) {
  Queue({4, 7}, tp, kPending);
  Queue({5}, tp, kPending, "all_reduce", 16);
  Forget(6, Records::GONE, v1::RECEIVED_TOO_MUCH);
  Expect(Diagnosis::MISMATCH, {5});
  Of(5).mutable_groups(0)->mutable_calls(0)->set_size("8 x Float");
  Expect(Diagnosis::MISMATCH, {6}, "of a smaller tensor");
}

TEST_F(Waits, SwappedOrderIsACycleEvenIfEveryRankHasQueuedBothCalls) {
  const Group other{"other", 0, 1, 8};
  Queue(AllBut({3}), world, kPending);
  Queue(AllBut({}), other, kPending);
  Queue({3}, world, kPending);
  Expect(Diagnosis::MISMATCH, {3}, "rank 3 (gpu-01) went to all_reduce #1 of group other");
}

TEST_F(Waits, BystandersDoNotMakeAMajority) {
  // Rank 4 has skipped the pair's collective. Six more ranks wait beside it for the healthy rank 5.
  Queue({5}, {"pair", 4, 1, 2}, kPending);
  Queue(AllBut({5}), world, kPending);
  Expect(Diagnosis::MISMATCH, {});
}

TEST_F(Waits, ALongerCycleNamesNobody) {
  for (int rank = 0; rank < 3; ++rank) Transfer(rank, /*sends=*/false, (rank + 1) % 3);
  Expect(Diagnosis::MISMATCH, {}, "round a cycle");
}

TEST_F(Waits, IfAllHaveArrivedTheHostsOfThatGroupAreNamed) {
  Queue({4, 5, 6, 7}, tp, kPending);
  Queue({0, 1, 2, 3, 4}, world, kPending);
  Expect(Diagnosis::ALL_ARRIVED, {}, "every member reached all_reduce #1 of group tp");
  EXPECT_THAT(Diagnose(testimony).hosts(), ElementsAre("gpu-02"));
}

TEST_F(Waits, APipelineIsFollowedThroughItsReceives) {
  for (int rank = 3; rank < 8; ++rank) Transfer(rank, /*sends=*/false, rank - 1);
  Expect(Diagnosis::NEVER_ARRIVED, {2}, "never matched a receive of rank 3");
  Transfer(2, /*sends=*/true, 3);
  Expect(Diagnosis::ALL_ARRIVED, {});
}

TEST_F(Waits, WaitsThatLeaveNoRecordAreFollowedOnlyByElimination) {
  Queue({0, 1}, world, kPending);
  for (const int rank : {2, 3, 4, 5, 6, 7}) Of(rank).set_unrecorded_wait(true);
  Expect(Diagnosis::NO_FINDING, {});
  Of(0).clear_groups();
  Of(1).clear_groups();
  Queue({0, 1}, {"pair", 0, 1, 2}, kEnded);
  Expect(Diagnosis::NO_FINDING, {});
  Of(0).set_unrecorded_wait(true);
  Expect(Diagnosis::NEVER_ARRIVED, {1}, "the only rank that does not wait");
}

TEST_F(Waits, RanksThatGaveUpInInitPointToThoseThatNeverCame) {
  for (const int rank : {0, 1, 2, 3}) Forget(rank, Records::GONE, v1::TIMED_OUT);
  for (const int rank : {4, 5, 6, 7}) Forget(rank, Records::NO_GROUP_YET);
  Expect(Diagnosis::NEVER_ARRIVED, {4, 5, 6, 7}, "never reached init_process_group");
}

TEST_F(Waits, NonsenseNeverLeadsOutsideTheWorld) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto any = [&] {
    const std::vector<int> values = {INT32_MIN, -1, 0, 0, 1, 1, 2, 4, 7, 8, INT32_MAX};
    return values[random() % values.size()];
  };
  const Testimony blank = testimony;
  for (int round = 0; round < 500; ++round) {
    testimony = blank;
    for (int call = 0; call < 12; ++call) {
      const int rank = static_cast<int>(random() % 8);
      Queue({rank}, call % 2 == 0 ? world : Group{"any", any(), any(), any()}, any() > 0, "",
            any());
      if (call % 5 == 0) Transfer(rank, any() > 0, any());
    }
    Of(0).set_rank(any());
    const Diagnosis diagnosis = Diagnose(testimony);
    EXPECT_THAT(diagnosis.suspects(),
                testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(8))));
    EXPECT_THAT(diagnosis.conclusion(), testing::Not(IsEmpty()));
  }
}

TEST(Symptoms, NeedTheLibrarysNameBesideACommonPhrase) {
  EXPECT_EQ(SymptomOf("RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting"),
            v1::TIMED_OUT);
  EXPECT_EQ(SymptomOf("RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer"),
            v1::PEER_LOST);
  EXPECT_EQ(SymptomOf("using gloo\nConnectionResetError: Connection reset by peer\nTimed out"),
            v1::NO_SYMPTOM);
}

}  // namespace
}  // namespace ptlaunch
