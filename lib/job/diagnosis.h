// Finds the ranks that hold a job up, from where all ranks are.
#ifndef PTLAUNCH_LIB_JOB_DIAGNOSIS_H_
#define PTLAUNCH_LIB_JOB_DIAGNOSIS_H_

#include <string>
#include <vector>

#include "proto/messages.pb.h"

namespace ptlaunch {

// Joins stacks that have the same frames and condition.
std::vector<v1::Stack> MergeStacks(std::vector<v1::Stack> stacks);

v1::Diagnosis Diagnose(std::vector<v1::Stack> stacks);

// Printable lines, each beginning with a newline.
std::string DescribeStacks(const v1::Diagnosis& diagnosis, int most_frames);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_DIAGNOSIS_H_
