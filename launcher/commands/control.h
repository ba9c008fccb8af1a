#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CONTROL_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CONTROL_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "launcher/flags/flags.h"
#include "lib/job/credentials.h"

namespace ptlaunch::control {

// status, stacks, drain or stop. InvalidArgument is for a mistake on the command line.
absl::Status RunCommand(Command command, FlagReader& flags, std::vector<std::string> arguments,
                        const Credentials& credentials);

}  // namespace ptlaunch::control

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CONTROL_H_
