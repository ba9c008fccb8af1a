#ifndef PTLAUNCH_LAUNCHER_COMMANDS_PLAN_SVG_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_PLAN_SVG_H_

#include <string>

#include "launcher/commands/plan/plan.h"

namespace ptlaunch::plan {

// A picture that stands alone. Its size does not grow with the job.
std::string RenderSvg(const Plan& plan);

}  // namespace ptlaunch::plan

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_PLAN_SVG_H_
