#ifndef PTLAUNCH_LAUNCHER_JOB_DESCRIBE_LAYOUT_H_
#define PTLAUNCH_LAUNCHER_JOB_DESCRIBE_LAYOUT_H_

#include <span>

#include "launcher/flags/flags.h"
#include "launcher/job/config/config.h"
#include "launcher/job/machine.h"
#include "lib/job/job.h"
#include "lib/topology/spec.h"

namespace ptlaunch {

// Refuses what is wrong for any number of ranks. The coordinator checks the rest.
topology::Spec DescribeLayout(FlagReader& flags, const Machine& machine);

// Says which file and line the flag at fault came from, if it came from one.
// Refuses what is wrong for any nodes. Its suggestions take all nodes to be like this one.
void CheckLayout(FlagReader& flags, const Job& job);

void RefuseLayout(FlagReader& flags, const topology::Error& error);

NcclOptions DescribeNccl(FlagReader& flags, const topology::Spec& spec,
                         std::span<const config::NcclOption> options);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_JOB_DESCRIBE_LAYOUT_H_
