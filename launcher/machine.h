// What describing a job needs to know about this machine, gathered so that describing stays pure.
#ifndef PTLAUNCH_LAUNCHER_MACHINE_H_
#define PTLAUNCH_LAUNCHER_MACHINE_H_

#include <string>

#include "absl/status/status.h"
#include "lib/job/job.h"
#include "lib/text/text.h"

namespace ptlaunch {

struct Machine {
  StringMap environment;
  std::string hostname;
  // The Python that workers run under: a path, or a name to look up.
  std::string python = "python";
  int cpu_count = 1;
  bool stdin_is_terminal = false;
  bool under_nohup = false;
  // For a job that is given no id.
  std::string fresh_uuid;

  std::string Variable(std::string_view name, std::string_view fallback = "") const {
    const auto entry = environment.find(name);
    return entry == environment.end() ? std::string(fallback) : entry->second;
  }
};

Machine InspectMachine();

// Sets program.path. Fails with NotFound or PermissionDenied if the program cannot be started, and
// with InvalidArgument if its script is missing.
absl::Status LocateProgram(const Machine& machine, Program& program);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_MACHINE_H_
