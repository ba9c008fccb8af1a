// Finds the ranks that hold a job up, from where all ranks are.
#ifndef PTLAUNCH_LIB_FAILURE_DIAGNOSIS_H_
#define PTLAUNCH_LIB_FAILURE_DIAGNOSIS_H_

#include <map>
#include <string>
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

v1::Diagnosis Diagnose(std::vector<v1::Stack> stacks);

// Printable lines, each beginning with a newline.
std::string DescribeStacks(const v1::Diagnosis& diagnosis, int most_frames);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_DIAGNOSIS_H_
