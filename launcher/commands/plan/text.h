#ifndef PTLAUNCH_LAUNCHER_COMMANDS_PLAN_TEXT_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_PLAN_TEXT_H_

#include <string>

#include "launcher/commands/plan/plan.h"

namespace ptlaunch::plan {

// For a terminal. Its length does not grow with the job.
std::string RenderText(const Plan& plan);

}  // namespace ptlaunch::plan

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_PLAN_TEXT_H_
