// Joins a survey's answers with what the coordinator knows about the members.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_FINDINGS_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_FINDINGS_H_

#include "launcher/coordinator/job_state.h"

namespace ptlaunch::coordinator {

// Uses up the survey's answers.
Findings FindingsOf(const JobState& job, Survey& survey);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_FINDINGS_H_
