#ifndef PTLAUNCH_LAUNCHER_COMMANDS_REPORT_COMMAND_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_REPORT_COMMAND_H_

#include <span>
#include <string>

#include "absl/status/status.h"
#include "launcher/flags/flags.h"

namespace ptlaunch::report {

// Whether the file is a report or a history.
bool CanExplain(const std::string& path);

// `ptlaunch report FILE`.
absl::Status RunCommand(FlagReader& flags, std::span<const std::string> arguments);

}  // namespace ptlaunch::report

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_REPORT_COMMAND_H_
