#ifndef PTLAUNCH_LAUNCHER_JOB_DESCRIBE_DEVICES_H_
#define PTLAUNCH_LAUNCHER_JOB_DESCRIBE_DEVICES_H_

#include "launcher/flags/flags.h"
#include "launcher/job/machine.h"
#include "lib/job/job.h"

namespace ptlaunch {

// --nproc-per-node, as a number.
int ReadNproc(FlagReader& flags, const Machine& machine);

// Gives the job's workers their GPUs and CPUs, and the node its NVLink domain.
void DescribeDevices(FlagReader& flags, const Machine& machine, Job& job);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_JOB_DESCRIBE_DEVICES_H_
