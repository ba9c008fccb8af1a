#ifndef PTLAUNCH_LAUNCHER_COMMANDS_PLAN_JSON_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_PLAN_JSON_H_

#include <functional>
#include <string_view>

#include "launcher/commands/plan/plan.h"
#include "lib/job/job.h"

namespace ptlaunch::plan {

// Every rank and group. That can be gigabytes, so it is handed to `write` in pieces.
void RenderJson(const Plan& plan, const NcclOptions& nccl,
                const std::function<void(std::string_view)>& write);

}  // namespace ptlaunch::plan

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_PLAN_JSON_H_
