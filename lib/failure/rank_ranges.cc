#include "lib/failure/rank_ranges.h"

#include <algorithm>
#include <cstdint>
#include <span>

#include "lib/text/text.h"
#include "lib/topology/spec.h"

namespace ptlaunch {
namespace {

std::vector<int> Expand(std::span<const int> listed, const v1::RankRanges& ranges) {
  std::vector<int> ranks(listed.begin(), listed.end());
  // The ranges come from a peer, so they are made to ascend and to stay within the largest world.
  int64_t next = 0;
  for (int i = 0; i < std::min(ranges.firsts_size(), ranges.lengths_size()); ++i) {
    const int64_t end =
        std::min<int64_t>(int64_t{ranges.firsts(i)} + ranges.lengths(i), topology::kMaxWorldSize);
    for (next = std::max<int64_t>(next, ranges.firsts(i)); next < end; ++next)
      ranks.push_back(static_cast<int>(next));
  }
  return ranks;
}

void MoveToRanges(google::protobuf::RepeatedField<int>& ranks, v1::RankRanges& ranges) {
  for (int first = 0, end = 0; first < ranks.size(); first = end) {
    for (++end; end < ranks.size() && ranks[end] - 1 == ranks[end - 1];) ++end;
    ranges.add_firsts(ranks[first]);
    ranges.add_lengths(end - first);
  }
  ranks.Clear();
}

void KeepFirstRuns(v1::RankRanges& ranges) {
  for (; ranges.lengths_size() > kMostRunsListed; ranges.mutable_lengths()->RemoveLast())
    ranges.set_omitted(ranges.omitted() + *ranges.lengths().rbegin());
  ranges.mutable_firsts()->Truncate(std::min(ranges.firsts_size(), kMostRunsListed));
}

}  // namespace

std::vector<int> RanksOf(const v1::Stack& stack) {
  return Expand(stack.ranks(), stack.rank_ranges());
}

std::vector<int> SuspectsOf(const v1::Diagnosis& diagnosis) {
  return Expand(diagnosis.suspects(), diagnosis.suspect_ranges());
}

std::vector<int> RanksOf(const v1::RankRanges& ranges) { return Expand({}, ranges); }

v1::RankRanges RangesOf(std::span<const int> ranks) {
  google::protobuf::RepeatedField<int> listed(ranks.begin(), ranks.end());
  v1::RankRanges ranges;
  MoveToRanges(listed, ranges);
  return ranges;
}

void ToRanges(v1::Diagnosis& diagnosis) {
  MoveToRanges(*diagnosis.mutable_suspects(), *diagnosis.mutable_suspect_ranges());
  for (v1::Stack& stack : *diagnosis.mutable_stacks())
    MoveToRanges(*stack.mutable_ranks(), *stack.mutable_rank_ranges());
}

void ToLists(v1::Diagnosis& diagnosis) {
  const std::vector<int> suspects = SuspectsOf(diagnosis);
  diagnosis.mutable_suspects()->Assign(suspects.begin(), suspects.end());
  diagnosis.clear_suspect_ranges();
  for (v1::Stack& stack : *diagnosis.mutable_stacks()) {
    const std::vector<int> ranks = RanksOf(stack);
    stack.mutable_ranks()->Assign(ranks.begin(), ranks.end());
    stack.clear_rank_ranges();
  }
}

void Abridge(v1::Diagnosis& diagnosis) {
  ToRanges(diagnosis);
  diagnosis.clear_groups();
  KeepFirstRuns(*diagnosis.mutable_suspect_ranges());
  for (v1::Stack& stack : *diagnosis.mutable_stacks()) {
    KeepFirstRuns(*stack.mutable_rank_ranges());
    // One frame more lets the message show that the stack goes on.
    while (stack.frames_size() > kFramesInMessage + 1) stack.mutable_frames()->RemoveLast();
  }
}

}  // namespace ptlaunch
