#include "lib/os/spawn.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"

namespace ptlaunch {
namespace {

using CpuMask = std::array<cpu_set_t, 8>;  // A cpu_set_t holds only 1,024 CPUs.

// Children are made with vfork(), because fork() copies the mappings of a hundred libraries, which
// would be most of the cost of starting a worker. vfork() suspends its caller until the exec, so a
// helper thread is that caller. Start is what Spawn(), the thread and the child share.
struct Start {
  Start(const SpawnOptions& spawn_options, int pipe) : options(spawn_options), error_pipe(pipe) {
    for (const int cpu : options.cpus) CPU_SET_S(cpu, sizeof(mask), mask.data());
    sem_init(&pid_known, /*pshared=*/0, 0);
  }
  ~Start() { sem_destroy(&pid_known); }

  const SpawnOptions options;
  const int error_pipe;
  const std::vector<char*> argv = NullTerminated(options.arguments);
  const std::vector<char*> envp = NullTerminated(options.environment);
  const pid_t parent = getpid();
  CpuMask mask{};
  // The child's pid, or minus the errno of vfork().
  std::atomic<pid_t> pid = 0;
  sem_t pid_known{};
};

// setrlimit() refuses even the present limit if the system's maximum has been lowered since.
bool SetOpenFileLimit(const rlimit& wanted) {
  rlimit present{};
  return getrlimit(RLIMIT_NOFILE, &present) == 0 &&
         ((present.rlim_cur == wanted.rlim_cur && present.rlim_max == wanted.rlim_max) ||
          setrlimit(RLIMIT_NOFILE, &wanted) == 0);
}

bool ResetSignals() {
  for (int number = 1; number < NSIG; ++number) {
    // EINVAL stands for SIGKILL, SIGSTOP and the C library's own signals, which cannot be changed.
    if (signal(number, SIG_DFL) == SIG_ERR && errno != EINVAL) return false;
  }
  sigset_t none;
  return sigemptyset(&none) == 0 && sigprocmask(SIG_SETMASK, &none, nullptr) == 0;
}

// Runs in the child, which shares this process's memory, so it must not allocate or take a lock.
[[noreturn]] void SetUpAndExec(Start& start) {
  const auto check = [&start](bool succeeded, const char* step) {
    if (succeeded) return;
    const StartError error{step, errno};
    std::ignore = write(start.error_pipe, &error, sizeof(error));
    _exit(127);
  };
  // The program can run without a step that merely tunes it.
  const auto warn = [](bool succeeded, std::string_view warning) {
    if (!succeeded) std::ignore = write(STDERR_FILENO, warning.data(), warning.size());
  };
  const SpawnOptions& options = start.options;
  check(setsid() >= 0, "start a session");
  start.pid = getpid();
  sem_post(&start.pid_known);
  if (options.dies_with_parent) {
    check(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0, "tie its life to the launcher's");
    if (getppid() != start.parent) _exit(1);  // The parent died before the tie was made.
  }
  for (int fd = 0; fd < 3; ++fd) check(dup2(options.stdio[fd], fd) == fd, "set up its streams");
  warn(!options.open_files || SetOpenFileLimit(*options.open_files),
       "ptlaunch: warning: could not set this process's limit on open files\n");
  warn(options.cpus.empty() || sched_setaffinity(0, sizeof(start.mask), start.mask.data()) == 0,
       "ptlaunch: warning: could not bind this process to its CPUs\n");
  check(ResetSignals(), "reset its signals");
  check(execve(options.path.c_str(), start.argv.data(), start.envp.data()) == 0, nullptr);
  std::unreachable();
}

void MakeChild(Start& start) {
  // NOLINTBEGIN(bugprone-unsafe-functions, *.vfork, *.Vfork)
  const pid_t pid = vfork();
  if (pid == 0) SetUpAndExec(start);
  // NOLINTEND(bugprone-unsafe-functions, *.vfork, *.Vfork)
  start.pid = pid < 0 ? -errno : pid;
  sem_post(&start.pid_known);  // In case the child died before it could.
}

// The threads that call vfork(). A new thread is added whenever all are busy. None ever ends,
// because the kernel sends the parent-death signal when the thread that made the child ends.
class ParentThreads {
 public:
  // Returns 0, or the errno of a thread that could not be started.
  int Submit(std::shared_ptr<Start> start) {
    std::unique_lock lock(mutex_);
    if (idle_ == 0) {
      pthread_t thread{};
      if (const int error = pthread_create(&thread, nullptr, Serve, this); error != 0) return error;
      pthread_detach(thread);
    } else {
      --idle_;
    }
    queue_.push_back(std::move(start));
    lock.unlock();
    has_work_.notify_one();
    return 0;
  }

 private:
  static void* Serve(void* threads) {
    // No signal handler may run in a child while it shares this process's memory.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    auto& self = *static_cast<ParentThreads*>(threads);
    for (std::unique_lock lock(self.mutex_);; ++self.idle_) {
      self.has_work_.wait(lock, [&self] { return !self.queue_.empty(); });
      const std::shared_ptr<Start> start = std::move(self.queue_.front());
      self.queue_.pop_front();
      lock.unlock();
      MakeChild(*start);
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::shared_ptr<Start>> queue_;
  // The threads that no submitted start has a claim on.
  int idle_ = 0;
};

}  // namespace

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::optional<StartError> Child::ReadStartError() const {
  StartError error;
  if (read(errors.get(), &error, sizeof(error)) != sizeof(error)) return std::nullopt;
  return error;
}

std::vector<absl::StatusOr<Child>> SpawnEach(std::span<const SpawnOptions> all) {
  static ParentThreads& threads = *new ParentThreads;
  std::vector<absl::StatusOr<Child>> children;
  std::vector<std::pair<std::shared_ptr<Start>, Fd>> starts(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    auto errors = MakePipe();
    if (!errors.ok()) {
      children.emplace_back(errors.status());
      continue;
    }
    children.emplace_back(Child{0, std::move(errors->read)});
    auto start = std::make_shared<Start>(all[i], errors->write.get());
    if (const int error = threads.Submit(start); error != 0) {
      children[i] = absl::ErrnoToStatus(error, "cannot make a process");
      continue;
    }
    starts[i] = {std::move(start), std::move(errors->write)};
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (!children[i].ok()) continue;
    Start& start = *starts[i].first;
    while (sem_wait(&start.pid_known) != 0 && errno == EINTR) {
    }
    children[i]->pid = start.pid;
    if (start.pid < 0) children[i] = absl::ErrnoToStatus(-start.pid, "cannot make a process");
  }
  return children;
}

absl::StatusOr<Child> Spawn(const SpawnOptions& options) {
  return std::move(SpawnEach({&options, 1}).front());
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
