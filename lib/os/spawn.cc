#include "lib/os/spawn.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

namespace ptlaunch {
namespace {

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// System calls only: another thread may have held any lock at the moment of the fork.
[[noreturn]] void Exec(const SpawnOptions& options, char** argv, char** envp, pid_t parent,
                       int error_pipe) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);  // It died before the line above.
  for (int fd = 0; fd < 3; ++fd) dup2(options.stdio[fd], fd);
  setrlimit(RLIMIT_NOFILE, &options.open_files);
  for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execve(options.path.c_str(), argv, envp);
  const int error = errno;
  std::ignore = write(error_pipe, &error, sizeof(error));
  _exit(127);
}

}  // namespace

int Child::ExecError() const {
  int error = 0;
  return read(exec_errors.get(), &error, sizeof(error)) == sizeof(error) ? error : 0;
}

absl::StatusOr<Child> Spawn(const SpawnOptions& options) {
  auto errors = MakePipe();
  if (!errors.ok()) return errors.status();
  std::vector<char*> argv = NullTerminated(options.arguments);
  std::vector<char*> envp = NullTerminated(options.environment);
  const pid_t parent = getpid();
  // fork() would run gRPC's fork handlers, which a job's GRPC_ENABLE_FORK_SUPPORT switches on.
  const auto pid = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot make a process");
  if (pid == 0) Exec(options, argv.data(), envp.data(), parent, errors->write.get());
  return Child{pid, std::move(errors->read)};
}

rlimit RaiseOpenFileLimit() {
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit raised{.rlim_cur = before.rlim_max, .rlim_max = before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  return before;
}

}  // namespace ptlaunch
