#ifndef PTLAUNCH_LAUNCHER_JOB_DESCRIBE_CHECKPOINTING_H_
#define PTLAUNCH_LAUNCHER_JOB_DESCRIBE_CHECKPOINTING_H_

#include "launcher/flags/flags.h"
#include "lib/job/job.h"

namespace ptlaunch {

Checkpointing DescribeCheckpointing(FlagReader& flags);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_JOB_DESCRIBE_CHECKPOINTING_H_
