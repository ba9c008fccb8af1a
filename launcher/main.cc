#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "agent/keeper.h"
#include "agent/logs/log_folder.h"
#include "launcher/command_line.h"
#include "launcher/config/load.h"
#include "launcher/describe_job.h"
#include "launcher/machine.h"
#include "launcher/node.h"
#include "launcher/plan_command.h"
#include "lib/job/cause.h"
#include "lib/os/fd.h"
#include "lib/os/spawn.h"

namespace ptlaunch {
namespace {

void Say(std::string_view text) {
  WriteAll(STDERR_FILENO, absl::StrCat("ptlaunch: ", Printable(text), "\n")).IgnoreError();
}

int Refuse(const absl::Status& error, int exit_code = kExitBadSetup) {
  Say(error.message());
  return exit_code;
}

// Otherwise a socket could take a closed stream's number, and be handed to the workers as theirs.
void OpenClosedStreams() {
  for (int fd = 0; fd < 3; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

void SayWarnings(const FlagReader& flags) {
  for (const std::string& warning : flags.warnings()) Say(absl::StrCat("warning: ", warning));
}

int Plan(FlagReader& flags, const Job& job) {
  if (flags.status().ok()) ShowPlan(flags, job);
  if (!flags.status().ok()) return Refuse(flags.status());
  SayWarnings(flags);
  return 0;
}

int Run(const FlagReader& flags, Job job, const Machine& machine) {
  if (!flags.status().ok()) return Refuse(flags.status());
  if (const absl::Status status = LocateProgram(machine, job.program); !status.ok()) {
    if (absl::IsInvalidArgument(status)) return Refuse(status);
    return Refuse(status, absl::IsNotFound(status) ? kExitNotFound : kExitCannotExecute);
  }
  const auto logs = agent::LogFolder::Create(job.logging, job.rendezvous.job_id);
  if (!logs.ok()) return Refuse(logs.status());
  SayWarnings(flags);
  if (logs->kept() && job.logging.temporary) Say(absl::StrCat("writing logs to ", logs->path()));

  const auto exit_code =
      agent::Keep(job, [&](agent::KeeperLink keeper) { RunNode(job, *logs, std::move(keeper)); });
  logs->CleanUp();  // The agent has done so, unless it was killed.
  return exit_code.ok() ? *exit_code : Refuse(exit_code.status(), kExitLauncherFailed);
}

int Main(const std::vector<std::string>& arguments) {
  OpenClosedStreams();
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);  // gRPC's are no news to a user.
  Machine machine = InspectMachine();
  auto line = ParseCommandLine(arguments, machine.environment);
  if (!line.ok()) return Refuse(line.status());
  if (!line->help.empty()) {
    WriteAll(STDOUT_FILENO, line->help).IgnoreError();
    return 0;
  }

  FlagReader flags(line->flags);
  auto config =
      flags.Has("config") ? config::Load(flags.Text("config"), machine.python) : config::Config();
  if (!config.ok()) return Refuse(config.status());
  line->flags.merge(config->flags);  // Flags and variables keep their values.
  for (const std::string& warning : config->warnings) flags.Warn(warning);
  CloseInheritedFilesOnExec();
  InspectDevices(flags, machine);
  if (line->plan) return Plan(flags, DescribeShape(flags, config->nccl, machine));
  return Run(flags, DescribeJob(flags, config->nccl, line->program, machine), machine);
}

}  // namespace
}  // namespace ptlaunch

int main(int argc, char** argv) { return ptlaunch::Main({argv + 1, argv + argc}); }
