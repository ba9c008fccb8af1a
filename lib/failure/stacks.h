// Merges, reads and prints the workers' Python stacks.
#ifndef PTLAUNCH_LIB_FAILURE_STACKS_H_
#define PTLAUNCH_LIB_FAILURE_STACKS_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "proto/messages.pb.h"

namespace ptlaunch {

// Joins stacks that have the same frames and condition as they come, so that it holds only one
// copy.
class StackMerger {
 public:
  void Add(const v1::Stack& stack);
  // Ordered by their first ranks.
  std::vector<v1::Stack> Take();

 private:
  std::map<std::string, v1::Stack> by_place_;
};

std::vector<v1::Stack> MergeStacks(const std::vector<v1::Stack>& stacks);

bool InRendezvous(const v1::Stack& stack);
// Whether the stack by itself shows that its ranks wait, or have waited, for their peers.
bool WaitsForPeers(const v1::Stack& stack);
// The innermost frame of the user's own code, or else the innermost of all. Empty without frames.
std::string_view OwnFrame(const v1::Stack& stack);
std::string_view InWords(v1::Stack::Condition condition);

// Printable lines, each beginning with a newline.
std::string DescribeStacks(const v1::Diagnosis& diagnosis, int most_frames);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_STACKS_H_
