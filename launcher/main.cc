#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "launcher/commands/control.h"
#include "launcher/commands/daemon.h"
#include "launcher/commands/report/command.h"
#include "launcher/commands/run.h"
#include "launcher/flags/command_line.h"
#include "launcher/flags/commands.h"
#include "launcher/job/machine.h"
#include "launcher/preloaded_libraries.h"
#include "lib/failure/cause.h"
#include "lib/failure/last_resort.h"
#include "lib/os/fd.h"
#include "lib/os/shortage.h"

namespace ptlaunch {
namespace {

int Finish(const absl::Status& status, int exit_code = kExitBadSetup) {
  if (status.ok()) return 0;
  Say(status.message());
  if (absl::IsResourceExhausted(status)) return kExitLauncherFailed;
  return absl::IsInvalidArgument(status) ? kExitBadSetup : exit_code;
}

// Otherwise a socket could take a closed stream's number, and be handed to the workers as theirs.
void OpenClosedStreams() {
  for (int fd = 0; fd < 3; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

absl::Status PrintCompletion(const std::vector<std::string>& arguments, bool as_torchrun) {
  const std::string script = CompletionScript(arguments.size() == 1 ? arguments[0] : "",
                                              as_torchrun ? "torchrun" : "ptlaunch");
  return script.empty() ? absl::InvalidArgumentError("completion takes bash, zsh or tcsh")
                        : WriteAll(STDOUT_FILENO, script);
}

absl::Status MakeAlias(const std::vector<std::string>& arguments) {
  if (arguments.size() != 1)
    return absl::InvalidArgumentError("alias takes a folder that comes first on your PATH");
  std::error_code ignored;
  std::filesystem::create_directories(arguments[0], ignored);
  const std::string link = arguments[0] + "/torchrun";
  if (std::filesystem::read_symlink(link, ignored) == OwnPath() ||
      symlink(OwnPath().c_str(), link.c_str()) == 0)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot make ", link));
}

int Main(const std::filesystem::path& name, std::vector<std::string> arguments) {
  OpenClosedStreams();
  RestorePreloadedLibraries();
  UseSmallThreadStacks();
  signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails like one to a full disk.
  // Process 1 gets no signal that it has no handler for. The keeper takes over from these.
  if (getpid() == 1) {
    for (const int number : {SIGTERM, SIGINT})
      signal(number, [](int got) { _exit(kExitSignalBase + got); });
  }
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);  // gRPC's are no news to a user.
  Machine machine = InspectMachine();
  const bool as_torchrun = name.filename() == "torchrun";
  // After `--report report`, the file of that name is the command's input and no script.
  if (!as_torchrun && !arguments.empty() && arguments.front() == "report" && IsScript("report") &&
      !report::CanExplain("report"))
    arguments.insert(arguments.begin(), "run");
  auto line = ParseCommandLine(arguments, machine.environment, as_torchrun);
  if (!line.ok()) return Finish(line.status());
  if (!line->help.empty()) return Finish(WriteAll(STDOUT_FILENO, line->help));

  if (const auto shell = line->flags.find("print-completion"); shell != line->flags.end())
    return Finish(PrintCompletion({shell->second.text}, as_torchrun));

  const Command command = line->command;
  if ((For(command) & kForJobs) != 0)
    return RunJob(*std::move(line), std::move(machine), as_torchrun);
  if (command == Command::kRemote) return RunRemote();
  if (command == Command::kCompletion) return Finish(PrintCompletion(line->program, as_torchrun));
  if (command == Command::kAlias) return Finish(MakeAlias(line->program));
  FlagReader flags(line->flags);
  if (command == Command::kReport) return Finish(report::RunCommand(flags, line->program));
  InspectCredentials(flags, machine);
  if (command == Command::kCoordinator && !line->program.empty())
    flags.Fail("coordinator takes its address as --listen HOST:PORT");
  if (!flags.status().ok()) return Finish(flags.status());
  if (command == Command::kCoordinator) return Finish(RunDaemon(flags, machine.credentials));
  return Finish(control::RunCommand(command, flags, line->program, machine.credentials), 1);
}

// The libraries allocate while they start, which is before main().
[[gnu::used, gnu::section(".preinit_array")]] constexpr auto* kBeforeLibraries = &InstallLastResort;

}  // namespace
}  // namespace ptlaunch

int main(int argc, char** argv) {
  // gRPC's threads allocate buffers that other threads free. With an arena for each thread, the
  // freed memory is seldom used again, and a large job's coordinator grows with every broadcast.
  mallopt(M_ARENA_MAX, 1);
  // The libraries' destructors would only add milliseconds.
  _exit(argc == 0 ? 1 : ptlaunch::Main(argv[0], {argv + 1, argv + argc}));
}
