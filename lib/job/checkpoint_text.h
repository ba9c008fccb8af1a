// Words about checkpoints that agents, the coordinator and the status share.
#ifndef PTLAUNCH_LIB_JOB_CHECKPOINT_TEXT_H_
#define PTLAUNCH_LIB_JOB_CHECKPOINT_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/checkpoints.pb.h"

namespace ptlaunch {

// "rank 3" or "ranks 8-15".
std::string DescribeRanks(int64_t first_rank, int64_t count);
// "memory", "peer" or "disk", for a restore that is confirmed.
std::string_view SourceOf(const v1::Restore& restore);
// "restored step 12 from memory".
std::string DescribeRestore(const v1::Restore& restore);
std::string DescribeUnequalSteps(int rank, int64_t step, int other_rank, int64_t other_step);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_CHECKPOINT_TEXT_H_
