#include "lib/os/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <list>
#include <utility>

#include "absl/strings/numbers.h"

namespace ptlaunch {
namespace {

using CpuMask = std::array<cpu_set_t, 8>;  // One holds only 1,024 CPUs.

// All that a child reads before its exec. It shares this process's memory until then, because
// copying and dropping the mappings of a hundred libraries would be most of the cost of starting a
// worker.
struct Start {
  SpawnOptions options;
  std::vector<char*> argv = NullTerminated(options.arguments);
  std::vector<char*> envp = NullTerminated(options.environment);
  CpuMask mask{};
  pid_t parent = getpid();
  int error_pipe = -1;
  // The kernel clears it when the child has let go of the memory.
  std::atomic<pid_t> in_use = 1;
  alignas(16) std::array<char, 16 << 10> stack;
};

// The C library's wrappers would set errno, which is the parent thread's.
int64_t Call(int64_t number, auto... arguments) {
  const std::array<int64_t, 4> words = {
      (int64_t)arguments...};  // NOLINT(google-readability-casting)
  asm volatile("mov %4, %%r10\n syscall"
               : "+a"(number)
               : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(words[3])
               : "rcx", "r10", "r11", "memory");
  return number;
}

int Exec(void* argument) {
  const Start& start = *static_cast<Start*>(argument);
  const SpawnOptions& options = start.options;
  Call(SYS_setsid);
  if (options.dies_with_parent) Call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  if (Call(SYS_getppid) != start.parent) return 1;  // It died before the line above.
  for (int fd = 0; fd < 3; ++fd) Call(SYS_dup2, options.stdio[fd], fd);
  Call(SYS_setrlimit, RLIMIT_NOFILE, &options.open_files);
  if (!options.cpus.empty()) Call(SYS_sched_setaffinity, 0, sizeof(start.mask), start.mask.data());
  // To the kernel, these zeros are the default action, and the empty set.
  const std::array<uint64_t, 4> zeros{};
  for (int number = 1; number < NSIG; ++number)
    Call(SYS_rt_sigaction, number, zeros.data(), 0, sizeof(zeros[0]));
  Call(SYS_rt_sigprocmask, SIG_SETMASK, zeros.data(), 0, sizeof(zeros[0]));
  const auto error = static_cast<int>(
      -Call(SYS_execve, options.path.c_str(), start.argv.data(), start.envp.data()));
  Call(SYS_write, start.error_pipe, &error, sizeof(error));
  return 127;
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
  static auto& starts = *new std::list<Start>;
  starts.remove_if([](const Start& start) { return start.in_use == 0; });
  Start& start = starts.emplace_back(options);
  start.error_pipe = errors->write.get();
  for (const int cpu : options.cpus) CPU_SET_S(cpu, sizeof(start.mask), start.mask.data());
  // Unlike vfork(), this does not hold the caller until the exec.
  const pid_t pid =
      clone(Exec, start.stack.data() + start.stack.size(),
            CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD, &start, nullptr, nullptr, &start.in_use);
  if (pid < 0) {
    start.in_use = 0;
    return absl::ErrnoToStatus(errno, "cannot make a process");
  }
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
