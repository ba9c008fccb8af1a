#ifndef PTLAUNCH_LAUNCHER_COMMAND_LINE_H_
#define PTLAUNCH_LAUNCHER_COMMAND_LINE_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/flags.h"
#include "lib/text/text.h"

namespace ptlaunch {

struct CommandLine {
  // If it is not empty, the user asked for nothing else.
  std::string help;
  bool plan = false;  // Otherwise, run.
                      // From the command line or, failing that, from variables.
  FlagValues flags;
  // The script and its arguments.
  std::vector<std::string> program;
};

// `arguments` leaves out argv[0].
absl::StatusOr<CommandLine> ParseCommandLine(std::span<const std::string> arguments,
                                             const StringMap& environment);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_COMMAND_LINE_H_
