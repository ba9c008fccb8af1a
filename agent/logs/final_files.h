#ifndef PTLAUNCH_AGENT_LOGS_FINAL_FILES_H_
#define PTLAUNCH_AGENT_LOGS_FINAL_FILES_H_

#include "absl/status/status.h"
#include "lib/job/history.h"
#include "lib/job/job.h"

namespace ptlaunch::agent {

// The report, the launcher's own error file and the termination log, as far as the job has them.
absl::Status WriteFinalFiles(const Job& job, const Ending& ending);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_FINAL_FILES_H_
