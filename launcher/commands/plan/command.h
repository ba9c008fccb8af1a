#ifndef PTLAUNCH_LAUNCHER_COMMANDS_PLAN_COMMAND_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_PLAN_COMMAND_H_

#include "launcher/flags/flags.h"
#include "lib/job/job.h"

namespace ptlaunch {

// Prints the job's layout, and draws it if asked. Errors and warnings go to `flags`.
void ShowPlan(FlagReader& flags, const Job& job);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_PLAN_COMMAND_H_
