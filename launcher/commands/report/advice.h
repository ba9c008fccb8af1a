#ifndef PTLAUNCH_LAUNCHER_COMMANDS_REPORT_ADVICE_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_REPORT_ADVICE_H_

#include <string>
#include <vector>

#include "launcher/commands/report/analysis.h"

namespace ptlaunch::report {

// What to change for the next run. Each entry gives a change and its evidence.
std::vector<std::string> Advise(const Analysis& analysis);

}  // namespace ptlaunch::report

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_REPORT_ADVICE_H_
