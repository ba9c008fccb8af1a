#ifndef PTLAUNCH_LAUNCHER_JOB_DESCRIBE_JOB_H_
#define PTLAUNCH_LAUNCHER_JOB_DESCRIBE_JOB_H_

#include <span>
#include <string>
#include <vector>

#include "launcher/flags/flags.h"
#include "launcher/job/config/config.h"
#include "launcher/job/machine.h"
#include "lib/job/job.h"

namespace ptlaunch {

// The one step from what the user typed to a job. Neither function touches files or the network.
// The result is valid only if `flags` has no error afterwards.

// All that `ptlaunch plan` needs: the job without its program and devices.
Job DescribeShape(FlagReader& flags, std::span<const config::NcclOption> nccl,
                  const Machine& machine);

Job DescribeJob(FlagReader& flags, std::span<const config::NcclOption> nccl,
                const std::vector<std::string>& program, const Machine& machine);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_JOB_DESCRIBE_JOB_H_
