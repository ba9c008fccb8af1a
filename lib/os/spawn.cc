#include "lib/os/spawn.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "lib/os/shortage.h"

namespace ptlaunch {
namespace {

using CpuMask = std::array<cpu_set_t, 8>;  // A cpu_set_t holds only 1,024 CPUs.

// Children are made with vfork(), because fork() copies the mappings of a hundred libraries, which
// would be most of the cost of starting a worker. vfork() suspends its caller until the exec, so a
// helper thread is that caller. Start is what Spawn(), the thread and the child share.
struct Start {
  explicit Start(SpawnOptions spawn_options) : options(std::move(spawn_options)) {
    for (const int cpu : options.cpus) CPU_SET_S(cpu, sizeof(mask), mask.data());
    sem_init(&pid_known, /*pshared=*/0, 0);
  }
  ~Start() { sem_destroy(&pid_known); }

  const SpawnOptions options;
  const std::vector<char*> argv = NullTerminated(options.arguments);
  const std::vector<char*> envp = NullTerminated(options.environment);
  const pid_t parent = getpid();
  CpuMask mask{};
  // The two ends of the pipe for a StartError.
  Fd errors;
  int error_pipe = -1;
  // An error if there is no child.
  absl::Status status;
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
  // The pipe is made only now, so that a child which waits for its turn costs no descriptor.
  if (auto pipe = MakePipe(); pipe.ok()) {
    start.errors = std::move(pipe->read);
    start.error_pipe = pipe->write.get();
    // NOLINTBEGIN(bugprone-unsafe-functions, *.vfork, *.Vfork)
    const pid_t pid = vfork();
    if (pid == 0) SetUpAndExec(start);
    // NOLINTEND(bugprone-unsafe-functions, *.vfork, *.Vfork)
    if (pid < 0) start.status = SystemError(errno, "cannot make a process");
    start.pid = pid;
  } else {
    start.status = pipe.status();
  }
  sem_post(&start.pid_known);  // In case there is no child, or it died before it could.
}

// The threads that call vfork(). None ever ends, because the kernel sends the parent-death signal
// when the thread that made the child ends. Threads count towards the user's limit on processes, so
// there are only a few, unless they are all stuck in execs.
class ParentThreads {
 public:
  // Fails only if there is no thread at all.
  absl::Status Submit(std::shared_ptr<Start> start) {
    std::unique_lock lock(mutex_);
    queue_.push_back(std::move(start));
    if (const int error = AddThreads(); count_ == 0) {
      queue_.pop_back();
      return SystemError(error, "cannot make the thread that starts processes");
    }
    lock.unlock();
    has_work_.notify_one();
    return absl::OkStatus();
  }

  // Returns once the child has its session, or could not be made.
  void Await(Start& start) {
    constexpr absl::Duration kStall = absl::Milliseconds(100);
    while (true) {
      const timespec deadline = absl::ToTimespec(absl::Now() + kStall);
      if (sem_timedwait(&start.pid_known, &deadline) == 0) return;
      if (errno != ETIMEDOUT) continue;
      const std::scoped_lock lock(mutex_);
      most_ = std::max(most_, 2 * count_);
      AddThreads();  // If that fails, the start waits for a thread to become free.
    }
  }

 private:
  // Returns 0, or the errno of a thread that could not be started.
  int AddThreads() {
    // The default is the limit on the main stack, which users raise to gigabytes.
    constexpr size_t kStackSize = 256 << 10;
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error != 0) return error;
    error = pthread_attr_setstacksize(&attributes, kStackSize);
    while (error == 0 && count_ < std::min(most_, busy_ + queue_.size())) {
      pthread_t thread{};
      error = pthread_create(&thread, &attributes, Serve, this);
      if (error == 0) ++count_;
    }
    pthread_attr_destroy(&attributes);
    return error;
  }

  static void* Serve(void* threads) {
    // No signal handler may run in a child while it shares this process's memory.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    auto& self = *static_cast<ParentThreads*>(threads);
    for (std::unique_lock lock(self.mutex_);; --self.busy_) {
      self.has_work_.wait(lock, [&self] { return !self.queue_.empty(); });
      const std::shared_ptr<Start> start = std::move(self.queue_.front());
      self.queue_.pop_front();
      ++self.busy_;
      lock.unlock();
      MakeChild(*start);
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::shared_ptr<Start>> queue_;
  // Numbers of threads.
  size_t count_ = 0;
  size_t busy_ = 0;
  size_t most_ = 4;
};

}  // namespace

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

bool StartError::IsShortage() const { return DescribeLimit(error)[0] != 0; }

std::string StartError::Describe(std::string_view path) const {
  if (step != nullptr)
    return absl::StrCat("the new process failed to ", step, ": ", std::strerror(error));
  return absl::StrCat(path, ": ", std::strerror(error),
                      error == ENOENT || error == ENOEXEC ? " (check its #! line)" : "");
}

std::optional<StartError> Child::ReadStartError() const {
  StartError error;
  if (read(errors.get(), &error, sizeof(error)) != sizeof(error)) return std::nullopt;
  return error;
}

std::vector<absl::StatusOr<Child>> SpawnEach(std::span<const SpawnOptions> all) {
  static ParentThreads& threads = *new ParentThreads;
  std::vector<std::shared_ptr<Start>> starts;
  starts.reserve(all.size());
  std::vector<absl::StatusOr<Child>> children(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    starts.push_back(std::make_shared<Start>(all[i]));
    children[i] = Child{};
    if (absl::Status status = threads.Submit(starts[i]); !status.ok()) children[i] = status;
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (!children[i].ok()) continue;
    Start& start = *starts[i];
    threads.Await(start);
    children[i] = Child{start.pid, std::move(start.errors)};
    if (!start.status.ok()) children[i] = start.status;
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
