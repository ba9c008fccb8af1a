#include "lib/failure/diagnosis.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/failure/rank_ranges.h"
#include "lib/failure/stacks.h"

namespace ptlaunch {
namespace {

using ::testing::HasSubstr;
using v1::Stack;

constexpr const char* kReduce =
    R"(File "/env/lib/python3/torch/distributed/c10d.py", line 1 in all_reduce)";
constexpr const char* kInit =
    R"(File "/env/lib/python3/torch/distributed/c10d.py", line 2 in init_process_group)";
constexpr const char* kQueue = R"(File "/env/lib/python3/queue.py", line 3 in get)";
constexpr const char* kMain = R"(File "train.py", line 4 in main)";

v1::Diagnosis Of(const std::vector<std::vector<std::string>>& frames_by_rank,
                 Stack::Condition last = Stack::RUNNING, bool on_gpu = false) {
  std::vector<Stack> stacks;
  for (const auto& frames : frames_by_rank) {
    Stack& stack = stacks.emplace_back();
    stack.add_ranks(static_cast<int>(stacks.size()) - 1);
    stack.set_hostname("h");
    stack.set_on_gpu(on_gpu);
    stack.mutable_frames()->Assign(frames.begin(), frames.end());
  }
  stacks.back().set_condition(last);
  return Diagnose({.stacks = MergeStacks(stacks), .world_size = static_cast<int>(stacks.size())});
}

TEST(Diagnosis, RanksOutsideTheCollectiveAreSuspects) {
  EXPECT_EQ(Of({{kReduce}, {kQueue, kMain}, {kQueue, kMain}, {kReduce}}).conclusion(),
            "suspect ranks 1-2 at " + std::string(kMain) +
                ": not in a collective, with 2 ranks waiting in one");
}

TEST(Diagnosis, OtherRules) {
  EXPECT_THAT(
      Of({{kInit}, {kMain}}).conclusion(),
      HasSubstr("rank 1 (h) at " + std::string(kMain) + ": has not reached init_process_group"));
  EXPECT_THAT(Of({{kMain}, {kReduce}, {}}, Stack::STOPPED).conclusion(),
              HasSubstr("rank 2 (h): stopped"));
  EXPECT_THAT(Of({{kReduce}, {}}, Stack::UNINTERRUPTIBLE).conclusion(),
              HasSubstr("rank 1 (h): in uninterruptible"));
  EXPECT_THAT(Of({{kReduce}, {}}, Stack::EXITED).conclusion(),
              HasSubstr("rank 1 (h): already exited"));
  EXPECT_THAT(Of({{kReduce}, {kReduce, kMain}, {kReduce}}).conclusion(),
              HasSubstr("rank 1 (h) at " + std::string(kMain) + ": not where the other 2"));
}

TEST(Diagnosis, SaysWhenNoRankStandsOut) {
  for (const v1::Diagnosis& diagnosis :
       {Of({{kReduce}, {kReduce}}), Of({{kMain}, {kMain}, {kReduce}}), Of({{kMain}, {kQueue}}),
        Of({{}, {}}), Of({{kMain}})}) {
    EXPECT_EQ(diagnosis.conclusion(), "the evidence does not single out a rank");
    EXPECT_EQ(diagnosis.suspects_size(), 0);
  }
}

TEST(Diagnosis, OnAGpuWaitingRanksStandAtAnyLineAndBackwardIsNoWait) {
  const char* const backward =
      R"(File "/env/lib/python3/graph.py", line 5 in _engine_run_backward)";
  const char* const print = R"(File "train.py", line 9 in log)";
  const auto suspects = [](const std::vector<std::vector<std::string>>& frames_by_rank) {
    return SuspectsOf(Of(frames_by_rank, Stack::RUNNING, /*on_gpu=*/true));
  };
  EXPECT_THAT(suspects({{print}, {kMain}, {backward}, {kMain}}), testing::IsEmpty());
  EXPECT_THAT(suspects({{print}, {kMain}, {backward}, {kMain}, {kMain}}), testing::IsEmpty());
  EXPECT_THAT(suspects({{print}, {kMain}, {kMain}}), testing::IsEmpty());
  EXPECT_THAT(suspects({{kMain}, {backward}, {kMain}}), testing::ElementsAre(1));
  EXPECT_THAT(suspects({{kQueue}, {kReduce}, {kReduce}}), testing::ElementsAre(0));
}

TEST(Diagnosis, ShowsTheOddOnesFirstAndAsText) {
  EXPECT_EQ(DescribeStacks(Of({{"a"}, {"\x1b[2J"}, {"a"}}), 9),
            "\n  rank 1 (h)\n    \\x1b[2J\n  ranks 0, 2\n    a");
}

TEST(Diagnosis, ReadsTheSameAsRangesAndWhenAbridged) {
  std::vector<std::vector<std::string>> frames;
  frames.reserve(3000);
  for (int rank = 0; rank < 3000; ++rank) frames.emplace_back(20, rank % 3 == 0 ? "a" : "b");
  const v1::Diagnosis listed = Of(frames);
  v1::Diagnosis diagnosis = listed;
  ToRanges(diagnosis);
  EXPECT_EQ(diagnosis.stacks(1).ranks_size(), 0);
  ToLists(diagnosis);
  EXPECT_EQ(diagnosis.SerializeAsString(), listed.SerializeAsString());
  Abridge(diagnosis);
  EXPECT_EQ(DescribeStacks(diagnosis, kFramesInMessage), DescribeStacks(listed, kFramesInMessage));
  EXPECT_LT(diagnosis.ByteSizeLong(), 400);
}

}  // namespace
}  // namespace ptlaunch
