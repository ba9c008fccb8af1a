#include "lib/os/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"

namespace ptlaunch {
namespace {

using CpuMask = std::array<cpu_set_t, 8>;  // One holds only 1,024 CPUs.

// System calls only: another thread may have held any lock at the moment of the fork.
[[noreturn]] void Exec(const SpawnOptions& options, const CpuMask& mask, char** argv, char** envp,
                       pid_t parent, int error_pipe) {
  setsid();
  if (options.dies_with_parent) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);  // It died before the line above.
  for (int fd = 0; fd < 3; ++fd) dup2(options.stdio[fd], fd);
  setrlimit(RLIMIT_NOFILE, &options.open_files);
  if (!options.cpus.empty()) sched_setaffinity(0, sizeof(mask), mask.data());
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

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

int Child::ExecError() const {
  int error = 0;
  return read(exec_errors.get(), &error, sizeof(error)) == sizeof(error) ? error : 0;
}

absl::StatusOr<Child> Spawn(const SpawnOptions& options) {
  auto errors = MakePipe();
  if (!errors.ok()) return errors.status();
  std::vector<char*> argv = NullTerminated(options.arguments);
  std::vector<char*> envp = NullTerminated(options.environment);
  CpuMask mask{};
  for (const int cpu : options.cpus) CPU_SET_S(cpu, sizeof(mask), mask.data());
  const pid_t parent = getpid();
  // fork() would run gRPC's fork handlers, which a job's GRPC_ENABLE_FORK_SUPPORT switches on.
  const auto pid = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot make a process");
  if (pid == 0) Exec(options, mask, argv.data(), envp.data(), parent, errors->write.get());
  return Child{pid, std::move(errors->read)};
}

std::vector<int> AllowedCpus() {
  CpuMask mask{};
  sched_getaffinity(0, sizeof(mask), mask.data());
  std::vector<int> cpus;
  for (int cpu = 0; cpu < std::ssize(mask) * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

void CloseInheritedFilesOnExec() {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    int fd = 0;
    if (absl::SimpleAtoi(entry.path().filename().native(), &fd) && fd > STDERR_FILENO)
      fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
}

rlimit RaiseOpenFileLimit() {
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit raised{.rlim_cur = before.rlim_max, .rlim_max = before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  return before;
}

}  // namespace ptlaunch
