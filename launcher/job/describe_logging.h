#ifndef PTLAUNCH_LAUNCHER_JOB_DESCRIBE_LOGGING_H_
#define PTLAUNCH_LAUNCHER_JOB_DESCRIBE_LOGGING_H_

#include "launcher/flags/flags.h"
#include "launcher/job/machine.h"
#include "lib/job/job.h"

namespace ptlaunch {

Logging DescribeLogging(FlagReader& flags, const Machine& machine);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_JOB_DESCRIBE_LOGGING_H_
