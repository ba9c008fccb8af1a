#ifndef PTLAUNCH_AGENT_LOGS_SETTINGS_JSON_H_
#define PTLAUNCH_AGENT_LOGS_SETTINGS_JSON_H_

#include "lib/failure/json.h"
#include "lib/job/job.h"

namespace ptlaunch::agent {

// Adds the keys `max_restarts` and `settings`, so that `ptlaunch report` does not advise what the
// user has done already.
void AddSettings(const Job& job, Json& json);

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_LOGS_SETTINGS_JSON_H_
