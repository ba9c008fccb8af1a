#ifndef PTLAUNCH_LAUNCHER_COMMANDS_REPORT_PAGE_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_REPORT_PAGE_H_

#include <string>

#include "launcher/commands/report/analysis.h"

namespace ptlaunch::report {

// One HTML page that has no script and loads nothing.
std::string RenderPage(const Analysis& analysis);

}  // namespace ptlaunch::report

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_REPORT_PAGE_H_
