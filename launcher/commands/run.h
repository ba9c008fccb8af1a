// `ptlaunch run`, `plan` and `check`: from a command line to one node, or to a launch of many.
#ifndef PTLAUNCH_LAUNCHER_COMMANDS_RUN_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_RUN_H_

#include <string_view>

#include "launcher/flags/command_line.h"
#include "launcher/job/machine.h"

namespace ptlaunch {

// Prints "ptlaunch: TEXT", before any thread writes to the console.
void Say(std::string_view text);

// Both return the exit code.
int RunJob(CommandLine line, Machine machine, bool as_torchrun);
// One node of a job that another launcher starts through ssh or srun.
int RunRemote();

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_RUN_H_
