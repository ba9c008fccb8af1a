#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_JOB_STATUS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_JOB_STATUS_H_

#include "absl/time/time.h"
#include "launcher/coordinator/job_state.h"
#include "proto/control.pb.h"

namespace ptlaunch::coordinator {

// What `ptlaunch status` shows.
v1::JobStatus StatusOf(const JobState& job, absl::Duration now, int64_t unix_millis);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_JOB_STATUS_H_
