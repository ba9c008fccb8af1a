// A diagnosis of a large job names every rank, and goes to every node. These functions convert
// between its lists of ranks and the ranges that stand for them on the wire.
#ifndef PTLAUNCH_LIB_FAILURE_RANK_RANGES_H_
#define PTLAUNCH_LIB_FAILURE_RANK_RANGES_H_

#include <span>
#include <vector>

#include "proto/messages.pb.h"

namespace ptlaunch {

// These two read either form. They leave out the ranks that Abridge() has omitted.
std::vector<int> RanksOf(const v1::Stack& stack);
std::vector<int> SuspectsOf(const v1::Diagnosis& diagnosis);

std::vector<int> RanksOf(const v1::RankRanges& ranges);
v1::RankRanges RangesOf(std::span<const int> ranks);

void ToRanges(v1::Diagnosis& diagnosis);
// For a peer without the capability RANK_RANGES.
void ToLists(v1::Diagnosis& diagnosis);

// How many frames of each stack a failure message shows.
inline constexpr int kFramesInMessage = 12;

// Keeps only what a failure message shows, so that the size does not depend on the job's.
void Abridge(v1::Diagnosis& diagnosis);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_RANK_RANGES_H_
