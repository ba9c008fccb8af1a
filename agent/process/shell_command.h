#ifndef PTLAUNCH_AGENT_PROCESS_SHELL_COMMAND_H_
#define PTLAUNCH_AGENT_PROCESS_SHELL_COMMAND_H_

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "agent/process/reaper.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {

// One run of a shell command beside the workers, with a time limit. Nothing here blocks. When the
// command ends, or this object is destroyed, the command's whole process group is killed.
class ShellCommand {
 public:
  struct Options {
    std::string text;
    const StringMap& environment;
    // For its standard input.
    std::string input;
    absl::Duration limit;
  };
  struct Result {
    // Empty on success. Otherwise it continues a sentence about the command, as in "exited with
    // code 3: disk full", with the command's last line of output.
    std::string problem;
    // False if this machine could not start a shell, which is not the command's fault.
    bool has_run = true;
  };

  // `done` runs once on the loop, and may destroy this object.
  ShellCommand(EventLoop& loop, Reaper& reaper, const Options& options,
               std::function<void(Result)> done);
  ShellCommand(const ShellCommand&) = delete;
  ~ShellCommand() { Kill(); }

 private:
  absl::Status Start(EventLoop& loop, Reaper& reaper, const Options& options);
  void ReadOutput();
  void Finish(Result result);
  void Kill();

  std::function<void(Result)> done_;
  pid_t pid_ = 0;
  // What to report when `limit_` fires.
  Result overdue_;
  Fd output_;
  std::string tail_;
  std::optional<ReadWatch> watch_;
  Timer limit_;
  // Lets the reaper's call find out whether this object still exists.
  std::shared_ptr<ShellCommand*> self_ = std::make_shared<ShellCommand*>(this);
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_SHELL_COMMAND_H_
