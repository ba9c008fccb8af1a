#ifndef PTLAUNCH_LAUNCHER_DESCRIBE_JOB_H_
#define PTLAUNCH_LAUNCHER_DESCRIBE_JOB_H_

#include <string>
#include <vector>

#include "launcher/flags.h"
#include "launcher/machine.h"
#include "lib/job/job.h"

namespace ptlaunch {

// The one step from what the user typed to a job. It touches neither files nor the network. The
// result is valid only if `flags` has no error afterwards.
Job DescribeJob(FlagReader& flags, const std::vector<std::string>& program, const Machine& machine);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_DESCRIBE_JOB_H_
