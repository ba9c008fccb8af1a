#ifndef PTLAUNCH_LAUNCHER_COMMANDS_REPORT_JSON_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_REPORT_JSON_H_

#include <string>

#include "launcher/commands/report/analysis.h"

namespace ptlaunch::report {

// docs/goodput.md gives the keys.
std::string RenderJson(const Analysis& analysis);

}  // namespace ptlaunch::report

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_REPORT_JSON_H_
